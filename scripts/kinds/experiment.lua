local kf = require "kflua"

---@type kflua.KindScript
return {
  api_version = "kubeflow.org/v1beta1",
  kind = "Experiment",
  state = function(experiment)
    local failed = kf.condition(experiment, "Failed")
    if failed then return { state = "Failed", message = failed.message } end
    if kf.condition(experiment, "Succeeded") then return { state = "Succeeded" } end
    if kf.condition(experiment, "Running") then return { state = "Running" } end
    return { state = "Waiting" }
  end,
  pod_selector = function(experiment) return { ["katib.kubeflow.org/experiment"] = experiment.metadata.name } end,
  is_lead = function() return false end, -- no one trial speaks for it
}
