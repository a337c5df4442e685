--- The life of a Trial under the controller. Its Experiment speaks to it, and hears from it, by annotations.
local KEYS = require "kflua.base.labels"
local Meter = require "kflua.engine.metrics.meter"
local collector = require "kflua.compat.katib.collector"
local condition = require "kflua.compat.katib.condition"
local conditions = require "kflua.controller.conditions"
local core = require "kflua.core"
local counter = require("kflua.compat.katib").counter
local decide = require "kflua.steps.tune.decide"
local tables = require "kflua.base.tables"
local template = require "kflua.compat.katib.template"

local WATCH_SECONDS = 2 -- between looks at the log of a trial that may be stopped early
local ENDINGS = { "Killed", "Failed", "Succeeded", "EarlyStopped", "MetricsUnavailable" }
local COUNTERS =
  { Created = "created", Succeeded = "succeeded", Failed = "failed", MetricsUnavailable = "metrics_unavailable" }
local EVENTS = {
  Running = "JobRunning",
  Succeeded = "JobSucceeded",
  Failed = "JobFailed",
  MetricsUnavailable = "MetricsUnavailable",
}

---@param objective table
---@param meter kflua.Meter
---@return table
local function observation_of(objective, meter)
  local function text(value) return value and core.number_text(value) or "unavailable" end
  return {
    metrics = tables.map(objective.metricStrategies, function(strategy)
      local seen = meter:summary(strategy.name)
      return { name = strategy.name, min = text(seen.min), max = text(seen.max), latest = text(seen.latest) }
    end),
  }
end

--- The type and the message of the condition that ends a trial whose run has.
---@param spec table
---@param outcome kflua.Status
---@param meter kflua.Meter
---@return string
---@return string
local function ending_of(spec, outcome, meter)
  local name, detail =
    spec.objective.objectiveMetricName, outcome.message and ". Job message: " .. outcome.message or ""
  if outcome.state == "Failed" then return "Failed", "Trial has failed" .. detail end
  local experiment = {
    objective = name,
    strategy = tables.dig(tables.named(spec.objective.metricStrategies, name), "value") or "latest",
  }
  local seen = meter:summary(name)
  if
    decide.value(experiment --[[@as any]], seen)
  then
    return "Succeeded", "Trial has succeeded" .. detail
  end
  return "MetricsUnavailable",
    decide.lack(experiment --[[@as any]], seen, collector.expectation(spec.metricsCollector, name))
end

---@param trial table
---@param run? table
---@param now number
---@param observe fun(): kflua.Meter
---@return kflua.Plan
return function(trial, run, now, observe)
  local spec, status, notes = trial.spec, trial.status or {}, trial.metadata.annotations or {}
  local plan = { status = status, events = {}, counts = {} }
  local function set(type, message)
    local reason = type == "MetricsUnavailable" and type or "Trial" .. type
    if not conditions.set(status, { type = type, reason = reason, message = message }, now) then return end
    local is_bad = type == "Failed" or type == "MetricsUnavailable"
    plan.events[#plan.events + 1] = EVENTS[type]
      and { type = is_bad and "Warning" or "Normal", reason = EVENTS[type], message = message }
    plan.counts[#plan.counts + 1] = COUNTERS[type] and counter(trial, COUNTERS[type])
  end
  local outcome = run and condition.outcome(spec, run)
  local function wind_up()
    plan.delete = run and not run.metadata.deletionTimestamp and not (spec.retainRun and outcome) and { run } or nil
    return plan
  end
  for _, type in ipairs(ENDINGS) do
    if core.condition(trial, type) then return wind_up() end
  end

  status.startTime = status.startTime or core.time.format(now)
  set("Created", "Trial is created")
  local stop, is_watched = notes[KEYS.stop], notes[KEYS.curve] ~= nil
  if not (run or stop) then
    plan.create = { template.runnable(trial) }
    return plan
  end
  local meter = Meter.new()
  if run and (outcome or stop or is_watched) then meter = observe() end
  local curve = table.concat(tables.map(meter.curves[spec.objective.objectiveMetricName], core.number_text), " ")
  plan.annotations = is_watched and run and curve ~= notes[KEYS.curve] and { [KEYS.curve] = curve } or nil
  if not (outcome or stop) then
    set("Running", "Trial is running")
    plan.after = is_watched and WATCH_SECONDS or nil
    return plan
  end
  local type, message = stop, stop == "Killed" and "Its experiment has ended" or "Trial is early stopped"
  if outcome then
    type, message = ending_of(spec, outcome, meter)
  end
  status.observation = (type == "Succeeded" or type == "EarlyStopped") and observation_of(spec.objective, meter) or nil
  status.completionTime = core.time.format(now)
  conditions.turn_off(status, "Running")
  set(type, message)
  return wind_up()
end
