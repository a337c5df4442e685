--- Runs one trial of a search: starts its step, follows its objective, and stops it if it is doing badly.
local Meter = require "kflua.engine.metrics.meter"
local context = require "kflua.task.context"
local core = require "kflua.core"
local decide = require "kflua.steps.tune.decide"
local handle_of = require "kflua.engine.step.handle"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local trials = {}

--- Calls the user's function, as the current task.
---@param tuning kflua.Tuning
---@param trial kflua.Trial
---@return kflua.Handle
function trials.start(tuning, trial)
  context.update { trial = tuning.trial_context, path = "/" .. trial.name, turns = 0 }
  local made = tuning.make(core.copy(trial.params), { name = trial.name, number = trial.number })
  if handle_of.step_of(made) then return made end
  if type(made) ~= "table" then
    core.misuse(("kf.tune: trial must return job options or a step, and gave %s"):format(type(made)))
  end
  return require("kflua.steps.job")(tables.merge(made, { name = trial.name }))
end

---@param tuning kflua.Tuning
---@param trial kflua.Trial
---@param handle kflua.Handle
---@return table seen Once it `is_stopped`, the `summary` of its objective until then.
---@return kflua.Observer
local function follow(tuning, trial, handle)
  local experiment, seen, meter = tuning.experiment, {}, Meter.new()
  if trial.curve then meter:keep_curve(experiment.objective, trial.curve) end
  local observer = { objective = experiment.objective, find_metrics = tuning.find_metrics }
  function observer.on_reset()
    meter = Meter.new()
    if experiment.early_stopping then meter:keep_curve(experiment.objective, core.list()) end
    trial.curve = meter.curves[experiment.objective]
  end
  function observer.on_metric(name, value)
    if name ~= experiment.objective or seen.is_stopped then return end
    local length = trial.curve and #trial.curve
    meter:add(name, value)
    if not trial.curve or #trial.curve == length then return end
    if not decide.should_stop(experiment, tuning.trials, trial, #trial.curve) then return end
    seen.is_stopped, seen.summary = true, meter:summary(name)
    observer.stop_grace = 1 -- its work is not wanted, and the next trial waits for its resources
    handle:cancel()
  end
  handle_of.step_of(handle):set_observer(observer)
  return seen, observer
end

--- Puts an adopted step's old reports before the stopping rule, which the other trials may have moved.
---@param step kflua.Step
---@param observer kflua.Observer
---@param curve? number[]
local function replay_reports(step, observer, curve)
  if step.execution.plan.action ~= "adopt" or not curve then return end
  observer.on_reset()
  for _, value in ipairs(curve) do
    observer.on_metric(observer.objective, value)
  end
end

---@param tuning kflua.Tuning
---@param result kflua.Result Of its step.
---@param seen table
---@return table outcome
local function outcome_of(tuning, result, seen)
  local experiment = tuning.experiment
  local outcome = { metrics = tables.unless_empty(result.metrics), log_tail = result.log_tail }
  local summary = seen.summary
  if not seen.is_stopped then
    summary = tables.merge(
      tables.dig(result.metric_ranges, experiment.objective),
      { latest = result.metrics[experiment.objective] }
    )
    if result.state ~= "Succeeded" then
      outcome.state, outcome.reason, outcome.message = "Failed", result.reason, result.message
    end
  end
  if summary.latest and not (math.abs(summary.latest) < math.huge) then -- luacheck: ignore 581 (NaN compares false)
    outcome.diverged = true
    if not outcome.state then
      outcome.reason = "Diverged"
      outcome.message = ("it diverged: its last %s is not a finite number"):format(experiment.objective)
    end
  end
  if outcome.state then return outcome end
  outcome.value = decide.value(experiment, summary)
  if seen.is_stopped then
    outcome.state = "EarlyStopped"
  elseif outcome.value then
    outcome.state = "Succeeded"
  else
    outcome.state = "Failed"
  end
  if outcome.state == "Failed" and not outcome.diverged then
    outcome.reason, outcome.message =
      "MetricsUnavailable", decide.why_no_value(experiment, summary, tuning.expectation, result.metrics)
  end
  return outcome
end

--- How it ended. An error of the script's own is raised, and ends the search.
---@param tuning kflua.Tuning
---@param trial kflua.Trial
---@param branch kflua.Branch
---@param curve? number[] What an earlier trial of its name had reported.
---@return table changes To the trial.
function trials.run(tuning, trial, branch, curve)
  local _ <close> = context.enter(branch, {})
  local ok, handle = tasks.try(trials.start, tuning, trial)
  if not ok and core.is_error(handle, "Failed") and handle.result then -- a step that it needed first
    return { state = "Failed", reason = handle.reason, message = handle.message }
  end
  local seen, observer = follow(tuning, trial, tasks.unwrap(ok, handle))
  replay_reports(handle_of.step_of(handle), observer, curve)
  return outcome_of(tuning, handle:settle(), seen)
end

return trials
