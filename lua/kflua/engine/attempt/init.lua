--- Runs a job, or an item of an array, attempt after attempt, until the lifecycle scripts say that it is over.
local Follower = require "kflua.engine.attempt.follow"
local check = require "kflua.base.check"
local core = require "kflua.core"
local format = require "kflua.base.format"
local launch = require "kflua.engine.attempt.launch"
local naming = require "kflua.record.naming"
local pod_status = require "kflua.kube.pod_status"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local tidying = require "kflua.engine.attempt.tidy"

local attempts = {}

local ITEM_TAIL_LINES = 3 -- of an item that succeeded: there may be 100,000

--- What an attempt consists of.
---@class kflua.Workload
---@field manifests fun(attempt: kflua.Attempt): table[]
---@field status kflua.StatusRule
---@field label? fun(pod: table): string With it, logs are followed and shown under that label.
---@field is_lead? fun(pod: table): boolean
---@field pod_selector? fun(object: table): any For pods that do not carry the run's labels.
---@field pods? integer How many there should be.

--- A job, or an item of an array.
---@class kflua.UnitSpec
---@field workload kflua.Workload
---@field identity string
---@field index? integer
---@field item? any
---@field report fun(status: kflua.Status)
---@field defer? fun(position: integer, tidy: fun()) Takes over waiting for the record, and tidying after that.

---@class kflua.Attempt
---@field step kflua.Step
---@field workload kflua.Workload
---@field key string Its name, and the label of its objects.
---@field number integer
---@field index? integer
---@field item? any
---@field options table
---@field manifests table[]
---@field places { resource: kflua.Resource, namespace: string, name: string }[]
---@field objects table[]
---@field is_old? boolean An earlier driver created it.

---@param step kflua.Step
---@param unit { workload: kflua.Workload, identity: string, index?: integer, item?: any }
---@param number integer
---@param options table
---@return kflua.Attempt
function attempts.new(step, unit, number, options)
  local key = naming.attempt(step.run.id, step.name, unit.identity, unit.index, number)
  local attempt = {
    step = step,
    workload = unit.workload,
    key = key,
    number = number,
    index = unit.index,
    item = unit.item,
    options = options,
  }
  attempt.places, attempt.objects = {}, {}
  attempt.manifests = unit.workload.manifests(attempt)
  return attempt
end

local verdict_rule = check.record {
  action = check.one_of("retry", "fail"),
  after = check.duration,
  free = check.boolean,
  options = function(options) return check.record(require("kflua.engine.options").SHARED)(options) end,
}

--- Asks each lifecycle script in turn.
---@param attempt kflua.Attempt
---@param result kflua.Result
---@param past table[] The entries of the earlier attempts.
---@return table? retry
local function decide(attempt, result, past)
  local step, spent = attempt.step, 0
  local session = step.run:session()
  for _, entry in ipairs(past) do
    spent = spent + (entry.retry.free and 0 or 1)
  end
  local facts = {
    name = step.name,
    kind = step.kind,
    index = attempt.index,
    options = attempt.options,
    retries = attempt.options.retries or 0,
    retries_spent = spent,
    preemptions = session.settings.preemptions,
    history = tables.map(past, function(entry) return not entry.retry.unwatched and entry.result or nil end),
  }
  for _, script in ipairs(session.scripts:list("lifecycle")) do
    local answer = session.scripts.load("lifecycle", script).decide(core.copy(result), core.copy(facts))
    if answer then
      local verdict, problem = verdict_rule(answer)
      if not verdict or not verdict.action then
        error(core.error("Invalid", ("%s: %s"):format(script.path, problem or "it gave no action")))
      end
      if verdict.action == "fail" then return nil end
      return {
        free = verdict.free,
        options = verdict.options,
        at = core.time.now() + (verdict.after or 0),
        of = step.options_digest,
      }
    end
  end
end

---@param attempt kflua.Attempt
---@param follower kflua.Follower
---@param report fun(status: kflua.Status)
---@return kflua.AttemptStatus
local function see_through(attempt, follower, report)
  local launched, limit, waiting = core.now(), attempt.options.start_timeout, nil
  local function note(status)
    waiting = status
    report(status)
  end
  local ok, err
  if limit then
    ok, err = tasks.try(tasks.timeout, limit, launch, attempt, note)
  else
    ok, err = tasks.try(launch, attempt, note)
  end
  if core.is_error(err, "Refused") then return { state = "Failed", reason = "ConfigError", message = err.message } end
  if limit and core.is_error(err, "Timeout") then
    local message = ("it did not start within %s (%s)"):format(
      format.duration(limit),
      waiting and waiting.message or "no answer"
    )
    return { state = "Failed", reason = "StartTimeout", message = message }
  end
  tasks.unwrap(ok, err)
  attempt.manifests = nil
  follower:attach()
  local ended = follower:await_end(launched, report)
  follower:drain()
  return ended
end

---@param attempt kflua.Attempt
---@param ended kflua.AttemptStatus
---@param reader kflua.LogReader
---@param created_at number
---@return kflua.Result
local function result_of(attempt, ended, reader, created_at)
  local result = pod_status.result(ended)
  local is_minor = attempt.index and result.state == "Succeeded"
  result.message = result.message and format.clip(result.message, 2000)
  result.log_tail = reader:tail(ended.pod, is_minor and ITEM_TAIL_LINES or nil)
  result.metrics, result.metric_ranges =
    tables.unless_empty(reader.metrics), not attempt.index and tables.unless_empty(reader.ranges) or nil
  result.finished_at = result.finished_at or core.time.now()
  result.created_at = math.min(created_at, result.started_at or result.finished_at)
  return result
end

--- Runs one attempt, records it, and tidies up after it.
---@param step kflua.Step
---@param unit kflua.UnitSpec
---@param attempt kflua.Attempt
---@param past table[]
---@return table entry
local function run_one(step, unit, attempt, past)
  local record, created_at = step.run.record, core.time.now() * 1000 // 1 / 1000
  local follower <close> = Follower.new(attempt)
  local entry =
    { type = "attempt", step = step.name, index = unit.index, identity = unit.identity, number = attempt.number }
  local ok, err = pcall(function()
    entry.result = result_of(attempt, see_through(attempt, follower, unit.report), follower.reader, created_at)
    entry.result.attempts = #past + 1
    if entry.result.state == "Succeeded" then return end
    -- What was lost along with an earlier driver is charged to no budget.
    local is_unwatched = attempt.is_old and entry.result.reason == "Preempted"
    entry.retry = is_unwatched and { free = true, unwatched = true, at = 0 } or decide(attempt, entry.result, past)
  end)
  if not ok and step:is_fatal(err) then error(err, 0) end
  if not entry.result then
    local ended = core.cancelled() and { state = "Cancelled", message = tostring(err) }
      or { state = "Failed", reason = "Error", message = tostring(err) }
    entry.result = result_of(attempt, ended, follower.reader, created_at)
    entry.result.attempts = #past + 1
  end

  local position, tidy = record:add(entry), tidying.after(attempt, follower.view, entry.result, entry.retry ~= nil)
  if unit.defer and ok and not entry.retry then
    unit.defer(position, tidy)
    return entry
  end
  core.shield(tasks.GRACE, function()
    record:flush(position)
    tidy()
  end)
  step.last_attempt = entry.result
  tasks.unwrap(ok, err)
  if entry.retry then follower:await_quiet() end
  return entry
end

--- Where a unit stands in the record: its result if that can be adopted, else the attempts to carry on from.
---@param step kflua.Step
---@param identity string
---@param index? integer
---@return kflua.Result? adopted
---@return table[] past
---@return integer number Of the next attempt.
function attempts.recall(step, identity, index)
  local unit = step.run.record.history.steps[step.name].units[index or 0]
  if not unit then return nil, {}, 1 end
  local is_same = unit.identity == identity
  if is_same and unit.result and unit.result.state == "Succeeded" then return unit.result, {}, unit.number + 1 end
  return nil,
    is_same and not unit.result and table.move(unit.entries, unit.first, #unit.entries, 1, {}) or {},
    unit.number + 1
end

---@param step kflua.Step
---@param unit kflua.UnitSpec
---@return kflua.Result
function attempts.run(step, unit)
  local result, past, number = attempts.recall(step, unit.identity, unit.index)
  while not result do
    local options, latest = step.options, past[#past]
    for _, entry in ipairs(past) do
      -- What a script chose for the old options does not override new ones.
      if entry.retry.options and entry.retry.of == step.options_digest then
        options = require("kflua.engine.options").merge(options, entry.retry.options)
      end
    end
    if latest and latest.retry.at > core.time.now() then
      unit.report {
        state = "Waiting",
        reason = "Retrying",
        message = ("attempt %d starts at %s"):format(#past + 1, core.time.format(latest.retry.at)),
      }
      core.sleep(latest.retry.at - core.time.now())
    end
    if step.on_attempt then step.on_attempt() end
    local entry = run_one(step, unit, attempts.new(step, unit, number, options), past)
    past[#past + 1], number, result = entry, number + 1, not entry.retry and entry.result or nil
    if entry.retry then step:retrying(entry.result, unit.index) end
  end
  return result
end

return attempts
