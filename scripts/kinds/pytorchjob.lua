local training = require("kflua").training

---@type kflua.KindScript
return {
  api_version = "kubeflow.org/v1",
  kind = "PyTorchJob",
  state = training.state,
  pod_selector = training.pod_selector,
  is_lead = training.is_lead,
  check = training.check,
}
