--- Reads a Trial's metrics from the logs of its primary pods.
local collector = require "kflua.katib.collector"
local core = require "kflua.core"
local decide = require "kflua.tune.decide"
local lines_of = require("kflua.kube.client").lines_of
local resources = require "kflua.kube.resources"
local tasks = require "kflua.task"
local template = require "kflua.katib.template"

---@class kflua.Observation
---@field metrics table<string, { min?: number, max?: number, latest: number }>
---@field curve number[] The objective's first reports.

---@param observation kflua.Observation
---@param objective string
---@param found any[]
local function note(observation, objective, found)
  for i = 1, #found, 2 do
    local name, value = found[i], found[i + 1]
    local seen = observation.metrics[name] or {}
    if value == value then
      seen.min, seen.max = math.min(seen.min or value, value), math.max(seen.max or value, value)
    end
    observation.metrics[name], seen.latest = seen, value
    if name == objective and #observation.curve < decide.MAX_CURVE then table.insert(observation.curve, value) end
  end
end

---@param session kflua.Session
---@param trial table
---@return kflua.Observation
return function(session, trial)
  local spec, namespace, observation = trial.spec, trial.metadata.namespace, { metrics = {}, curve = {} }
  local find, backend = collector.finder(spec.metricsCollector, spec.objective), session:backend()
  local pods = session:client():list("pods", { namespace = namespace, selector = template.pod_labels(spec.runSpec) })
  table.sort(pods, function(a, b) return a.metadata.creationTimestamp < b.metadata.creationTimestamp end)
  for _, pod in ipairs(pods) do
    local request = {
      resource = resources.known.pods,
      namespace = namespace,
      name = pod.metadata.name,
      query = { container = spec.primaryContainerName },
    }
    local ok, stream = false, nil
    if template.is_primary(spec, pod) and pod.status.phase ~= "Pending" then
      ok, stream = tasks.try(backend.logs, backend, request)
    end
    if stream and not ok and not core.is_error(stream, "BadRequest") and not core.is_error(stream, "NotFound") then
      error(stream, 0)
    end
    local _ <close> = ok and stream or nil
    for line in ok and lines_of(stream) or function() end do
      note(observation, spec.objective.objectiveMetricName, find(line) or {})
    end
  end
  return observation
end
