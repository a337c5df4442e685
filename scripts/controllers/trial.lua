--- Katib's Trial: it creates its run spec, and reads its metrics from the log of the primary container.
local kf = require "kflua"

---@type kflua.ControllerScript
return {
  api_version = "kubeflow.org/v1beta1",
  kind = "Trial",
  owns = function(trial)
    local run = trial.spec.runSpec
    return { { apiVersion = run.apiVersion, kind = run.kind, selector = "katib.kubeflow.org/trial" } }
  end,
  gauges = kf.katib.gauges,
  deleted = function(trial) return { kf.katib.counter(trial, "deleted") } end,
  reconcile = function(trial, owned, now) return kf.katib.reconcile_trial(trial, owned[1], now) end,
}
