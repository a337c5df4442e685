--- The training operator serves v1, and the MPI operator v2beta1. They label their pods differently.
local training = require("kflua").training

---@type kflua.KindScript
return {
  api_version = { "kubeflow.org/v2beta1", "kubeflow.org/v1" },
  kind = "MPIJob",
  state = training.state,
  pod_selector = function(job)
    local selector = training.pod_selector(job)
    if job.apiVersion == "kubeflow.org/v2beta1" then
      selector["training.kubeflow.org/operator-name"] = "mpi-operator"
    end
    return selector
  end,
  is_lead = function(pod)
    local labels = pod.metadata.labels or {}
    return labels["training.kubeflow.org/job-role"] == "launcher"
      or labels["training.kubeflow.org/replica-type"] == "launcher"
  end,
  check = training.check,
}
