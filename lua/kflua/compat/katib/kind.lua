--- How a Trial's run object is read, in the form of a kind script.
local condition = require "kflua.compat.katib.condition"
local template = require "kflua.compat.katib.template"

---@param trial table
---@return kflua.KindScript
return function(trial)
  local spec = trial.spec
  return {
    api_version = spec.runSpec.apiVersion,
    kind = spec.runSpec.kind,
    state = function(object) return condition.outcome(spec, object) or { state = "Waiting" } end,
    pod_selector = template.pod_labels,
    is_lead = function(pod) return template.is_primary(spec, pod) end,
  }
end
