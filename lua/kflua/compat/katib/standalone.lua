--- Runs an Experiment as a search of the current run, with no Katib.
local collector = require "kflua.compat.katib.collector"
local condition = require "kflua.compat.katib.condition"
local core = require "kflua.core"
local submit = require "kflua.steps.submit"
local submitted = require "kflua.engine.step.submitted"
local tables = require "kflua.base.tables"
local template = require "kflua.compat.katib.template"
local terms = require "kflua.compat.katib.search"

---@param trial table
---@return kflua.KindScript
local function kind_of(trial)
  local spec = trial.spec
  return {
    api_version = spec.runSpec.apiVersion,
    kind = spec.runSpec.kind,
    state = function(object) return condition.outcome(spec, object) or { state = "Waiting" } end,
    pod_selector = template.pod_labels,
    is_lead = function(pod) return template.is_primary(spec, pod) end,
  }
end

---@param run kflua.Run
---@param trial table
---@return kflua.Handle
local function start_trial(run, trial)
  local session, name, given = run:session(), trial.metadata.name, trial.spec.runSpec
  local is_here = not session.dry_run and run:backend().name == "local"
  local folder = is_here
      and collector.file(trial.spec.metricsCollector)
      and run:backend():workspace(run.id).path .. "/" .. name
    or nil
  local has_no_operator = (given.kind == "PyTorchJob" or given.kind == "TFJob")
    and not session.dry_run
    and not submitted.is_served(session, given)
  local options =
    { name = name, clean_pods = not trial.spec.retainRun and "All" or nil, via = has_no_operator and "jobs" or nil }
  return submit.start(run, template.runnable(trial, folder), options, { kind = kind_of(trial) })
end

---@param run kflua.Run
---@param experiment table As `template.trial` needs it.
---@param source table|string
---@return kflua.Handle
return function(run, experiment, source)
  local spec, name = experiment.spec, experiment.metadata.name
  local decisions, sampling = terms.of(spec)
  return require("kflua.steps.tune").start(run, {
    name = name,
    experiment = decisions,
    sampling = sampling,
    name_trial = function(number) return ("%s-%s"):format(name, tables.digest({ run.id, number }):sub(1, 8)) end,
    expectation = collector.expectation(spec.metricsCollectorSpec, decisions.objective),
    find_metrics = collector.finder(spec.metricsCollectorSpec, spec.objective),
    collector = { spec.metricsCollectorSpec or false, spec.objective.additionalMetricNames or false },
    make = function(params, info)
      return start_trial(run, core.copy(template.trial(experiment, source, info.name, terms.assignments(spec, params))))
    end,
  })
end
