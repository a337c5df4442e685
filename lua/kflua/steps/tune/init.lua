--- kf.tune: a search, whose trials are steps.
local Inbox = require "kflua.task.inbox"
local Run = require "kflua.engine.run"
local Snapshot = require "kflua.engine.step.snapshot"
local Step = require "kflua.engine.step"
local check = require "kflua.base.check"
local context = require "kflua.task.context"
local core = require "kflua.core"
local decide = require "kflua.steps.tune.decide"
local format = require "kflua.base.format"
local plans = require "kflua.engine.step.plan"
local recorded = require "kflua.steps.tune.record"
local search = require "kflua.steps.tune.search"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local trials_of = require "kflua.steps.tune.trial"
local words = require "kflua.steps.tune.words"

local tune = {}

local DEFAULT_TRIALS, DEFAULT_PARALLELISM, FAILURES_SHOWN = 20, 3, 5
local OUTCOME = tables.set "value curve metrics reason message diverged"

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
---@field collector? table What `find_metrics` goes by.
---@field trials kflua.Trial[]
---@field trial_context kflua.TrialContext
---@field private run kflua.Run
---@field package sampler kflua.Search
---@field private running table<kflua.Trial, kflua.core.Task>
---@field private events kflua.Inbox Each is a trial, with its outcome once it has ended.
---@field private curves table<kflua.Trial, number[]> Of the trials that had their numbers before.
local Tuning = {}
Tuning.__index = Tuning

---@private
---@param step kflua.Step
function Tuning:show(step)
  local counts, best = decide.tally(self.trials), decide.best(self.experiment, self.trials)
  local progress = step.reporter.progress or { adopted = #self.trials - counts.Running }
  progress.total, progress.running = self.experiment.trials or #self.trials, counts.Running
  progress.succeeded, progress.failed = counts.Succeeded + counts.EarlyStopped, counts.Failed
  progress.note = best and ("best %s=%s"):format(self.experiment.objective, format.value(best.value))
  step.reporter:set_progress(progress)
  step.reporter:show()
end

---@private
---@param step kflua.Step
---@param trial kflua.Trial
---@param outcome table
function Tuning:conclude(step, trial, outcome)
  for field, value in pairs(outcome) do
    trial[field] = value
  end
  self.run.record:flush(recorded.save(step, trial))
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
    self.curves[self.trials[number]] = recorded.curve(self.run.record.history, self.name, number)
    recorded.save(step, self.trials[number])
  end
  return false
end

---@private
---@param trial kflua.Trial
---@param branch kflua.Branch
function Tuning:launch(trial, branch)
  self.running[trial] = core.spawn(
    "vital",
    function() self.events:push { trial, tasks.group(trials_of.run, self, trial, branch, self.curves[trial]) } end
  )
end

--- Makes a recorded trial one that is to run again.
---@private
---@param step kflua.Step
---@param trial kflua.Trial
function Tuning:reopen(step, trial)
  for field in pairs(OUTCOME) do
    trial[field] = nil
  end
  trial.state = "Running"
  recorded.save(step, trial)
end

--- A trial no longer is what the record says. The sampler would have gone another way from there, so the later ones are
--- asked for again; those that come out the same adopt their steps.
---@private
---@param step kflua.Step
---@param trial kflua.Trial
---@param reason string
function Tuning:rewind(step, trial, reason)
  reason = ("trial %d%s %s"):format(trial.number, reason:find("^trial") and ":" or "", reason)
  if step.execution.adopted then
    step:begin(plans.again(step.execution.plan.old, "extend", reason))
  else
    self.run.log:write("info", ("%s: %s"):format(self.name, reason), { step = self.name })
  end
  recorded.truncate(step, trial.number)
  self:reopen(step, trial)
  recorded.retire_steps(step, self.trials)
end

--- A function has no fingerprint. So a resume calls it again for each trial that has ended, and sees whether all its
--- steps are adopted and give the same. If not, the trial is left running.
---@private
---@param step kflua.Step
---@param trial kflua.Trial
---@return boolean holds
function Tuning:recheck(step, trial)
  local branch, answered = context.new_branch(), core.signal()
  local function admit(plan)
    if plan.action == "continue" then return end
    if not branch.is_working then self.events:push { trial, nil, plan.reason or "has a new step" } end
    branch.is_working = true
    while branch.gate do
      answered:wait()
    end
  end
  branch.gate = { admit = admit, keeps_failures = true }
  self:launch(trial, branch)
  local _, outcome, reason = table.unpack(self.events:pop(), 1, 3)
  local holds = outcome
    and (trial.state == "EarlyStopped" or outcome.state == trial.state and outcome.value == trial.value)
  if not holds then self:rewind(step, trial, reason or "has another value") end
  branch.gate = nil
  answered:notify()
  if holds then
    self.running[trial] = nil
    search.report(self.sampler, trial)
  elseif outcome then
    self.events:push { trial, outcome }
  end
  return holds
end

--- Goes through the recorded trials for as long as they hold, and the search as it is now asked for would have had them.
---@private
---@param step kflua.Step
function Tuning:replay(step)
  local experiment, history = self.experiment, self.run.record.history
  local had_failed = step.execution.plan.action == "retry" and step.execution.plan.old.result.state == "Failed"
  local may_end_early = not step.execution.adopted and (experiment.goal or experiment.max_failed)
  local trials = step.execution.adopted and recorded.trials(history, self.name)
    or recorded.all(history, self.name, experiment.trials)
  for number, trial in ipairs(trials) do
    if may_end_early and decide.verdict(experiment, self.trials) then return end
    self.trials[number] = trial
    search.restore(self.sampler, trial)
    search.replay_ask(self.sampler, trial)
    if trial.state == "Failed" and had_failed then
      self:reopen(step, trial)
    elseif trial.state ~= "Running" and trial.state ~= "Cancelled" and not self:recheck(step, trial) then
      return
    end
  end
end

---@private
---@param step kflua.Step
---@return table verdict
function Tuning:search(step)
  while true do
    local verdict = decide.verdict(self.experiment, self.trials)
    verdict = verdict or decide.verdict(self.experiment, self.trials, self:suggest(step))
    if verdict then
      for _, task in pairs(self.running) do
        task:cancel(core.error("Cancelled", "its search has ended"))
      end
      return verdict
    end
    self.run.record:flush()
    local count = 0
    for _, trial in ipairs(self.trials) do
      if trial.state == "Running" then count = count + 1 end
      if trial.state == "Running" and not self.running[trial] and count <= self.experiment.parallelism then
        self:launch(trial, context.new_branch())
      end
    end
    self:show(step)
    local trial, outcome = table.unpack(self.events:pop())
    self.running[trial] = nil
    self:conclude(step, trial, outcome)
  end
end

--- Runs in a task of its own, which the error of a trial's function ends at once.
---@private
---@param step kflua.Step
---@return table? verdict Nil if the recorded search holds as it is.
function Tuning:drive(step)
  if step.execution.plan.action == "start" then recorded.retire_steps(step, {}) end
  self:replay(step)
  if step.execution.adopted then return nil end
  for _, trial in ipairs(self.trials) do
    if trial.state == "Cancelled" then self:reopen(step, trial) end
  end
  self:show(step)
  step.reporter:report { state = "Running" }
  return self:search(step)
end

--- Deletes what earlier drivers left of trials that the search no longer has.
---@private
---@param step kflua.Step
function Tuning:drop_former_trials(step)
  local run, leftovers = self.run, {}
  recorded.retire_steps(step, self.trials)
  if not run.leftovers then return end
  for name, former in pairs(run.record.history.steps) do
    if former.is_retired and former.parent == self.name and not run.steps[name] then
      tables.append(leftovers, (run.leftovers:take(name)))
    end
  end
  tasks.each(#leftovers, 16, function(i) run.owner:delete(leftovers[i]) end)
end

---@package
---@param step kflua.Step
---@return kflua.Result
function Tuning:perform(step)
  local started_at, log_tail, reason = core.time.now(), nil, nil
  local verdict = tasks.group(self.drive, self, step)
  if not verdict then return step.execution.plan.old.result end
  for _, trial in ipairs(self.trials) do
    if trial.state == "Running" then
      trial.state = "Cancelled"
      recorded.save(step, trial)
    end
    if not log_tail and verdict.state == "Failed" and trial.state == "Failed" then log_tail = trial.log_tail end
  end
  self:drop_former_trials(step)
  self:show(step)
  local best = decide.best(self.experiment, self.trials)
  if best then
    local top = ("%s: the top trials:\n%s"):format(self.name, words.top(self.experiment, self.trials))
    self.run.log:write("info", top, { step = self.name })
  end
  if best and best.diverged then
    local warning = '%s: its best trial, %d, diverged after its best report; strategy = "latest" rules such trials out'
    self.run.log:write("warn", warning:format(self.name, best.number), { step = self.name })
  end
  if verdict.state == "Failed" then reason = "Error" end
  return {
    state = verdict.state,
    reason = reason,
    message = verdict.message,
    log_tail = log_tail,
    trial_count = #self.trials,
    attempts = 1,
    started_at = started_at,
    finished_at = core.time.now(),
  }
end

local CHANGED_FILE = "%s: %s has changed since the search began, and its trials keep getting it as it was;"
  .. " a file that is made for each trial needs a name of its own"

---@param run kflua.Run
---@param fields table Those of a Tuning that say what to search.
---@return kflua.Handle
function tune.start(run, fields)
  local state = { run = run, trials = {}, running = {}, curves = {}, events = Inbox.new() }
  local self = setmetatable(tables.merge(fields, state), Tuning)
  local experiment, sampling, name = self.experiment, self.sampling, self.name
  local seed = sampling.seed or tonumber(core.sha256(run:open().id .. name):sub(1, 14), 16)
  self.sampler = search.new(tables.merge(sampling, { seed = seed, direction = experiment.direction }))
  self.trial_context = {
    search = name,
    objective = experiment.objective,
    find_metrics = self.find_metrics,
    reading = { experiment.objective, self.collector or false, experiment.early_stopping ~= nil },
    files = Snapshot.new(function(path) run.log:write("warn", CHANGED_FILE:format(name, path), { step = name }) end),
  }
  local handle = Step.start(run, {
    kind = "tune",
    options = { name = name },
    computation = {
      space = sampling.space,
      objective = experiment.objective,
      direction = experiment.direction,
      strategy = experiment.strategy,
      -- Format 1 counted the times that a search's first trial had changed.
      generation = tables.dig(run:open().record, "history", "values", "search/" .. name, "generation") or 1,
    },
    traits = {
      algorithm = search.describe(sampling.algorithm),
      seed = sampling.seed,
      early_stopping = experiment.early_stopping,
      collector = self.collector,
    },
    scope = { trials = experiment.trials, goal = experiment.goal, max_failed = experiment.max_failed },
    details = { objective = experiment.objective, direction = experiment.direction },
    rechecks = true,
    run = function(step) return self:perform(step) end,
    complete = function(_, result)
      result.trials, result.trial_count = recorded.trials(run.record.history, name), nil
      for _, trial in ipairs(result.trials) do
        search.restore(self.sampler, trial)
      end
      result.best = core.copy(decide.best(experiment, result.trials))
      if result.best then result.metrics = result.best.metrics or result.metrics end
    end,
  })
  local params = run:session().dry_run and self.sampler:ask()
  if params then tasks.group(trials_of.start, self, { number = 1, name = self.name_trial(1), params = params }) end
  return handle
end

local OPTIONS = {
  name = require("kflua.engine.options").SHARED.name,
  space = require("kflua.steps.tune.space").rule,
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
  local objective, direction, strategy = options.minimize, "minimize", "min"
  if options.maximize then
    objective, direction, strategy = options.maximize, "maximize", "max"
  end
  if options.strategy == "latest" then strategy = "latest" end
  if not options.trials and tables.dig(options.algorithm, "name") ~= "grid" then options.trials = DEFAULT_TRIALS end
  return tune.start(run, {
    name = options.name,
    make = options.trial,
    name_trial = function(number) return ("%s-%d"):format(options.name, number) end,
    expectation = ('a line such as %s=0.5 or {"%s": 0.5}'):format(objective, objective),
    sampling = { space = options.space, algorithm = options.algorithm, seed = options.seed },
    experiment = {
      objective = objective,
      direction = direction,
      strategy = strategy,
      parallelism = options.parallelism or DEFAULT_PARALLELISM,
      trials = options.trials,
      max_failed = options.max_failed,
      goal = options.goal,
      early_stopping = options.early_stopping,
    },
  })
end

return tune
