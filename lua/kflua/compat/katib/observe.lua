--- Reads a Trial's metrics from the logs of its primary pods.
local Meter = require "kflua.engine.metrics.meter"
local Scanner = require "kflua.engine.metrics.scanner"
local collector = require "kflua.compat.katib.collector"
local core = require "kflua.core"
local decide = require "kflua.steps.tune.decide"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local template = require "kflua.compat.katib.template"

---@class kflua.Observation
---@field metrics table<string, { min?: number, max?: number, latest: number }>
---@field curve number[] The objective's first reports.

---@param observation kflua.Observation
---@param objective string
---@return kflua.Meter meter It keeps the observation's curve.
local function meter_for(observation, objective)
  return Meter.new {
    report = function(name, value)
      if name == objective and #observation.curve < decide.MAX_CURVE then table.insert(observation.curve, value) end
    end,
    retract = function(name)
      if name == objective then observation.curve = {} end
    end,
  }
end

---@param session kflua.Session
---@param trial table
---@return kflua.Observation
return function(session, trial)
  local spec, namespace, observation = trial.spec, trial.metadata.namespace, { metrics = {}, curve = {} }
  local find, backend = collector.finder(spec.metricsCollector, spec.objective), session:backend()
  local meter = meter_for(observation, spec.objective.objectiveMetricName)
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
    if ok and stream then
      local _ <close>, scanner = stream, Scanner.new(meter, find)
      for piece in stream.next, stream do
        scanner:feed(piece)
      end
      local container = tables.named(pod.status.containerStatuses, spec.primaryContainerName)
      scanner:finish(tables.dig(container, "state", "terminated", "exitCode"))
    end
  end
  for name, latest in pairs(meter.latest) do
    observation.metrics[name] = tables.merge(meter.ranges[name], { latest = latest })
  end
  return observation
end
