--- kf.tune: a search, whose trials are steps.
local Inbox = require "kflua.task.inbox"
local Run = require "kflua.run"
local Step = require "kflua.step"
local check = require "kflua.base.check"
local core = require "kflua.core"
local decide = require "kflua.tune.decide"
local format = require "kflua.base.format"
local search = require "kflua.tune.search"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local trials_of = require "kflua.tune.trial"
local words = require "kflua.tune.words"

local tune = {}

local DEFAULT_TRIALS, DEFAULT_PARALLELISM, FAILURES_SHOWN = 20, 3, 5

---@class kflua.TuneOptions
---@field name string
---@field space? table<string, kflua.Dimension>
---@field trial fun(params: table<string, any>, info: { name: string, number: integer }): kflua.StepOptions|kflua.Handle
---@field minimize? string A metric, as is `maximize`.
---@field maximize? string
---@field goal? number
---@field algorithm? kflua.Algorithm
---@field trials? integer 20, or the whole of a grid.
---@field max_failed? integer The search fails once so many have.
---@field parallelism? integer
---@field early_stopping? "median"|"asha"|table
---@field strategy? "best"|"latest"
---@field seed? integer

---@class kflua.Tuning
---@field name string
---@field experiment kflua.Experiment
---@field sampling table The options of kf.search.
---@field make function The user's `trial`.
---@field name_trial fun(number: integer): string
---@field expectation string
---@field find_metrics? fun(line: string): any[]?
---@field trials kflua.Trial[]
---@field on_start fun(trial: kflua.Trial): fun(fingerprint: string)?
---@field private run kflua.Run
---@field package sampler kflua.Search
---@field package generation integer It rises when what the trials compute has changed.
---@field private had_failed boolean
local Tuning = {}
Tuning.__index = Tuning

---@private
---@param step kflua.Step
---@param trial kflua.Trial
---@return integer position
function Tuning:record(step, trial)
  local value = tables.merge(core.copy(trial), { of = step.identity })
  value.log_tail = nil
  return self.run.record:add { type = "value", key = ("trial/%s/%d"):format(self.name, trial.number), value = value }
end

--- The trials of a search, from a run's history.
---@param history kflua.RunHistory
---@param name string
---@return kflua.Trial[]
function tune.recorded(history, name)
  local trials = core.list()
  while true do
    local trial = core.copy(history.values[("trial/%s/%d"):format(name, #trials + 1)])
    if not trial or trial.of ~= tables.dig(history.steps, name, "identity") then return trials end
    trials[#trials + 1], trial.of = trial, nil
  end
end

--- A function has no fingerprint. So a resume has it make the first trial again, and looks at what that would run.
---@package
function Tuning:recall()
  local history = tables.dig(self.run:open().record, "history")
  local known, first =
    history and history.values["search/" .. self.name], history and history.values[("trial/%s/1"):format(self.name)]
  self.generation, self.had_failed =
    known and known.generation or 1, tables.dig(history, "steps", self.name, "result", "state") == "Failed"
  if not (known and first) then return end
  local function probe(fingerprint) error(core.error("Probed", "", { fingerprint = fingerprint })) end
  local ok, err = tasks.try(tasks.group, trials_of.start, self, first, { on_start = probe })
  if not ok and not core.is_error(err, "Probed") then error(err, 0) end
  if not ok and err.fingerprint ~= known.fingerprint then self.generation = self.generation + 1 end
end

---@private
---@param step kflua.Step
function Tuning:show(step)
  local counts, best = decide.tally(self.trials), decide.best(self.experiment, self.trials)
  local progress = step.progress or { adopted = #self.trials - counts.Running }
  progress.total, progress.running = self.experiment.trials or #self.trials, counts.Running
  progress.succeeded, progress.failed = counts.Succeeded + counts.EarlyStopped, counts.Failed
  progress.note = best and ("best %s=%s"):format(self.experiment.objective, format.value(best.value))
  step.progress = progress
  step:show()
end

---@private
---@param step kflua.Step
---@param trial kflua.Trial
---@param outcome table
function Tuning:conclude(step, trial, outcome)
  for field, value in pairs(outcome) do
    trial[field] = value
  end
  self.run.record:flush(self:record(step, trial))
  search.report(self.sampler, trial)
  local function say(text, ...)
    self.run.log:write("info", ("%s: " .. text):format(self.name, ...), { step = self.name })
  end
  if trial.state == "Failed" and decide.tally(self.trials).Failed <= FAILURES_SHOWN then
    say("trial %d failed: %s", trial.number, trial.message)
  elseif trial == decide.best(self.experiment, self.trials) then
    say(
      "best so far: %s=%s in trial %d (%s)",
      self.experiment.objective,
      format.value(trial.value),
      trial.number,
      words.params(trial.params)
    )
  end
end

--- Asks for as many trials as there is room for, and records them before any starts.
---@private
---@param step kflua.Step
---@return boolean is_exhausted
function Tuning:suggest(step)
  for _ = 1, decide.room(self.experiment, self.trials) do
    local params, why = self.sampler:ask()
    if params == nil then return why ~= "waiting" end
    local number = #self.trials + 1
    params = check.argument("kf.tune: what the algorithm's ask gave", params, check.map(check.data))
    self.trials[number] = { number = number, name = self.name_trial(number), params = params, state = "Running" }
    self:record(step, self.trials[number])
  end
  return false
end

---@private
---@param step kflua.Step
---@return table verdict
function Tuning:search(step)
  local ended, running = Inbox.new(), {}
  while true do
    local verdict = decide.verdict(self.experiment, self.trials)
    verdict = verdict or decide.verdict(self.experiment, self.trials, self:suggest(step))
    if verdict then
      for _, task in pairs(running) do
        task:cancel(core.error("Cancelled", "its search has ended"))
      end
      return verdict
    end
    self.run.record:flush()
    local count = 0
    for _, trial in ipairs(self.trials) do
      count = count + (trial.state == "Running" and 1 or 0)
      if trial.state == "Running" and not running[trial] and count <= self.experiment.parallelism then
        running[trial] = core.spawn("child", function() ended:push { trial, trials_of.run(self, trial) } end)
      end
    end
    self:show(step)
    local trial, outcome = table.unpack(ended:pop())
    running[trial] = nil
    self:conclude(step, trial, outcome)
  end
end

---@package
---@param step kflua.Step
---@return kflua.Result
function Tuning:perform(step)
  local started_at, log_tail = core.time.now(), nil
  self.trials = tune.recorded(self.run.record.history, self.name)
  for i, trial in ipairs(self.trials) do
    if trial.state == "Cancelled" or trial.state == "Failed" and self.had_failed then
      self.trials[i] = { number = i, name = trial.name, params = trial.params, state = "Running" }
      self:record(step, self.trials[i])
    end
  end
  search.replay(self.sampler, self.trials)
  self:show(step)
  step:report { state = "Running" }
  local verdict = tasks.group(self.search, self, step)
  for _, trial in ipairs(self.trials) do
    if trial.state == "Running" then
      trial.state = "Cancelled"
      self:record(step, trial)
    end
    log_tail = log_tail
      or verdict.state == "Failed" and trial.state == "Failed" and trial --[[@as table]].log_tail
      or nil
  end
  self:show(step)
  if step.progress.note then
    self.run.log:write(
      "info",
      ("%s: the top trials:\n%s"):format(self.name, words.top(self.experiment, self.trials)),
      { step = self.name }
    )
  end
  local reason = verdict.state == "Failed" and "Error" or nil
  return {
    state = verdict.state,
    reason = reason,
    message = verdict.message,
    log_tail = log_tail,
    attempts = 1,
    started_at = started_at,
    finished_at = core.time.now(),
  }
end

---@param run kflua.Run
---@param fields table Those of a Tuning that say what to search.
---@return kflua.Handle
function tune.start(run, fields)
  local self = setmetatable(tables.merge(fields, { run = run }), Tuning)
  local experiment, sampling, name = self.experiment, self.sampling, self.name
  local seed = sampling.seed or tonumber(core.sha256(run:open().id .. name):sub(1, 14), 16)
  self.sampler = search.new(tables.merge(sampling, { seed = seed, direction = experiment.direction }))
  self:recall()
  function self.on_start(trial)
    local is_first = trial.number == 1
    return function(fingerprint)
      if is_first then
        run.record:add {
          type = "value",
          key = "search/" .. name,
          value = { generation = self.generation, fingerprint = fingerprint },
        }
      end
      is_first = false
    end
  end
  local handle = Step.start(run, {
    kind = "tune",
    options = { name = name },
    computation = {
      space = sampling.space,
      objective = experiment.objective,
      direction = experiment.direction,
      strategy = experiment.strategy,
      generation = self.generation,
    },
    scope = { trials = experiment.trials, goal = experiment.goal, max_failed = experiment.max_failed },
    details = { objective = experiment.objective, direction = experiment.direction },
    run = function(step) return self:perform(step) end,
    complete = function(_, result)
      result.trials = tune.recorded(run.record.history, name)
      result.best = core.copy(decide.best(experiment, result.trials))
      result.metrics = result.best and result.best.metrics or result.metrics
    end,
  })
  local params = run:session().preview and self.sampler:ask()
  if params then tasks.group(trials_of.start, self, { number = 1, name = self.name_trial(1), params = params }) end
  return handle
end

local OPTIONS = {
  name = require("kflua.step.options").SHARED.name,
  space = require("kflua.tune.space").rule,
  trial = check.callable,
  minimize = check.text,
  maximize = check.text,
  goal = check.number,
  algorithm = search.algorithm_rule,
  trials = check.integer(1),
  max_failed = check.integer(0),
  parallelism = check.integer(1),
  early_stopping = search.named(decide.STOPPING),
  strategy = check.one_of("best", "latest"),
  seed = check.integer(math.mininteger),
}

---@param given kflua.TuneOptions
---@return kflua.Handle
function tune.step(given)
  local run, options = Run.current("kf.tune"), check.options("kf.tune", given or false, OPTIONS)
  if not (options.name and options.trial) then core.misuse("kf.tune needs a name, and a function named trial") end
  if (options.minimize == nil) == (options.maximize == nil) then
    core.misuse("kf.tune needs either minimize or maximize")
  end
  local objective, direction = options.minimize or options.maximize, options.minimize and "minimize" or "maximize"
  return tune.start(run, {
    name = options.name,
    make = options.trial,
    name_trial = function(number) return ("%s-%d"):format(options.name, number) end,
    expectation = ('a line such as %s=0.5 or {"%s": 0.5}'):format(objective, objective),
    sampling = { space = options.space, algorithm = options.algorithm, seed = options.seed },
    experiment = {
      objective = objective,
      direction = direction,
      strategy = options.strategy == "latest" and "latest" or direction:sub(1, 3),
      parallelism = options.parallelism or DEFAULT_PARALLELISM,
      trials = options.trials or tables.dig(options.algorithm, "name") ~= "grid" and DEFAULT_TRIALS or nil,
      max_failed = options.max_failed,
      goal = options.goal,
      early_stopping = options.early_stopping,
    },
  })
end

return tune
