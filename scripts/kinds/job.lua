local kf = require "kflua"

---@type kflua.KindScript
return {
  api_version = "batch/v1",
  kind = "Job",
  state = function(job)
    local failed = kf.condition(job, "Failed")
    if failed then
      return {
        state = "Failed",
        reason = failed.reason == "DeadlineExceeded" and "Timeout" or "Error",
        message = failed.message,
      }
    end
    if kf.condition(job, "Complete") then return { state = "Succeeded" } end
    if job.spec and job.spec.suspend then
      return { state = "Waiting", reason = "Queued", message = "it is suspended" }
    end
    return { state = (kf.patch.get(job, "/status/ready") or 0) > 0 and "Running" or "Waiting" }
  end,
  pod_selector = function(job) return { ["batch.kubernetes.io/job-name"] = job.metadata.name } end,
}
