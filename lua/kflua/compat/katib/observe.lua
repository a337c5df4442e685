--- Reads a Trial's metrics from the logs of its primary pods.
local Meter = require "kflua.engine.metrics.meter"
local Scanner = require "kflua.engine.metrics.scanner"
local collector = require "kflua.compat.katib.collector"
local phase = require "kflua.base.phase"
local pod_logs = require "kflua.kube.pod_logs"
local tables = require "kflua.base.tables"
local template = require "kflua.compat.katib.template"

---@param session kflua.Session
---@param trial table
---@return kflua.Meter meter It has the objective's curve.
return function(session, trial)
  local spec, namespace, meter = trial.spec, trial.metadata.namespace, Meter.new()
  local find, backend = collector.finder(spec.metricsCollector, spec.objective), session:backend()
  meter:keep_curve(spec.objective.objectiveMetricName)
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
  return meter
end
