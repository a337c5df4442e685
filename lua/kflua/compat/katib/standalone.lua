--- Runs an Experiment as a search of the current run, with no Katib.
local collector = require "kflua.compat.katib.collector"
local core = require "kflua.core"
local kind_of = require "kflua.compat.katib.kind"
local submit = require "kflua.steps.submit"
local submitted = require "kflua.engine.step.submitted"
local tables = require "kflua.base.tables"
local template = require "kflua.compat.katib.template"
local terms = require "kflua.compat.katib.search"

---@param run kflua.Run
---@param trial table
---@return kflua.Handle
local function start_trial(run, trial)
  local session, name, given = run:session(), trial.metadata.name, trial.spec.runSpec
  local options, folder = { name = name }, nil
  if not trial.spec.retainRun then options.clean_pods = "All" end
  if not session.dry_run then
    if run:backend().name == "local" and collector.file(trial.spec.metricsCollector) then
      folder = run:backend():workspace(run.id).path .. "/" .. name
    end
    local can_run_as_jobs = given.kind == "PyTorchJob" or given.kind == "TFJob"
    if can_run_as_jobs and not submitted.is_served(session, given) then options.via = "jobs" end
  end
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
