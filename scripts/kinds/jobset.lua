local kf = require "kflua"

---@type kflua.KindScript
return {
  api_version = "jobset.x-k8s.io/v1alpha2",
  kind = "JobSet",
  state = function(set)
    local failed = kf.condition(set, "Failed")
    if failed then return { state = "Failed", message = failed.message } end
    if kf.condition(set, "Completed") then return { state = "Succeeded" } end
    if kf.condition(set, "Suspended") then
      return { state = "Waiting", reason = "Queued", message = "it is suspended" }
    end
    for _, jobs in ipairs(kf.patch.get(set, "/status/replicatedJobsStatus") or {}) do
      if (jobs.ready or 0) > 0 then return { state = "Running" } end
    end
    return { state = "Waiting" }
  end,
  pod_selector = function(set) return { ["jobset.sigs.k8s.io/jobset-name"] = set.metadata.name } end,
}
