--- Reads a Trial's metrics from the logs of its primary pods.
local Meter = require "kflua.engine.metrics.meter"
local Scanner = require "kflua.engine.metrics.scanner"
local collector = require "kflua.compat.katib.collector"
local decide = require "kflua.steps.tune.decide"
local phase = require "kflua.base.phase"
local pod_logs = require "kflua.kube.pod_logs"
local tables = require "kflua.base.tables"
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
    if template.is_primary(spec, pod) and phase.of(pod) ~= "Pending" then
      local container, scanner = spec.primaryContainerName, Scanner.new(meter, find)
      if pod_logs.read(backend, pod, { container = container, on_piece = function(piece) scanner:feed(piece) end }) then
        scanner:finish(
          tables.dig(tables.named(pod.status.containerStatuses, container), "state", "terminated", "exitCode")
        )
      end
    end
  end
  for name, latest in pairs(meter.latest) do
    observation.metrics[name] = tables.merge(meter.ranges[name], { latest = latest })
  end
  return observation
end
