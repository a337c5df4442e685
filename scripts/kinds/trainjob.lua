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
  -- The MPI runtimes, such as DeepSpeed's and MLX's, train in a launcher, and their nodes only run sshd.
  is_lead = function(pod, job)
    local labels = pod.metadata.labels or {}
    local role = labels["jobset.sigs.k8s.io/replicatedjob-name"]
    if role == "launcher" then return true end
    for _, jobs in ipairs(kf.patch.get(job or {}, "/status/jobsStatus") or {}) do
      if jobs.name == "launcher" then return false end
    end
    return role == "node" and labels["batch.kubernetes.io/job-completion-index"] == "0"
  end,
}
