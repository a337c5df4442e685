local kf = require "kflua"

---@type kflua.KindScript
return {
  api_version = "trainer.kubeflow.org/v1alpha1",
  kind = "TrainJob",
  state = function(job)
    local failed = kf.condition(job, "Failed")
    if failed then
      local reason = failed.reason == "DeadlineExceeded" and "Timeout" or "Error"
      return { state = "Failed", reason = reason, message = failed.message }
    end
    if kf.condition(job, "Complete") then return { state = "Succeeded" } end
    if kf.condition(job, "Suspended") then
      return { state = "Waiting", reason = "Queued", message = "it is suspended" }
    end
    for _, jobs in ipairs(kf.patch.get(job, "/status/jobsStatus") or {}) do
      if (jobs.ready or 0) > 0 then return { state = "Running" } end
    end
    return { state = "Waiting" }
  end,
  pod_selector = function(job) return { ["jobset.sigs.k8s.io/jobset-name"] = job.metadata.name } end,
  is_lead = function(pod)
    local labels = pod.metadata.labels
    return labels["jobset.sigs.k8s.io/replicatedjob-name"] == "node"
      and labels["batch.kubernetes.io/job-completion-index"] == "0"
  end,
}
