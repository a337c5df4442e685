--- Runs a job, or an item of an array, attempt after attempt, until the lifecycle scripts say that it is over.
local Follower = require "kflua.attempt.follow"
local check = require "kflua.base.check"
local core = require "kflua.core"
local format = require "kflua.base.format"
local launch = require "kflua.attempt.launch"
local naming = require "kflua.run.naming"
local objects = require "kflua.run.objects"
local reading = require "kflua.attempt.reading"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local attempts = {}

local ITEM_TAIL_LINES = 3 -- of an item that succeeded: there may be 100,000

--- What an attempt consists of.
---@class kflua.Workload
---@field manifests fun(attempt: kflua.Attempt): table[]
---@field judge kflua.Judge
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

--- Deletes an ended attempt's object, or gives it its TTL, or leaves it. Its result is in the record by now.
---@param step kflua.Step
---@param place { resource: kflua.Resource, namespace: string, name: string }
---@param state { running: boolean, succeeded: boolean, is_item: boolean, must_stop?: boolean }
function attempts.tidy(step, place, state)
  local run, options, kind = step.run, step.options, place.resource.kind
  local policy = options.clean_pods
  local goes = policy == "All"
    or (state.running or kind == "Service") and (state.must_stop or policy ~= "None")
    or state.is_item and state.succeeded and not policy
  if goes then
    -- A pod's phase lags behind its containers, and until it has caught up a delete would wait out the grace period.
    local grace = kind == "Pod" and not state.running and 0 or nil
    objects.delete(function(request) return run:request(request) end, place, grace)
  elseif options.ttl and (kind == "Job" or place.resource.group == "kubeflow.org") then
    local ttl = { ttlSecondsAfterFinished = math.ceil(options.ttl) }
    local body = { spec = kind == "Job" and ttl or { runPolicy = ttl } }
    local ok, err = tasks.try(
      run.request,
      run,
      tables.merge(place, { verb = "patch", patch_type = "merge", body = body, own = true })
    )
    if not ok and not core.is_error(err, "NotFound") then error(err, 0) end
  end
end

--- Whether an object of the attempt may still have a container running: a sidecar, say, or a parameter server.
---@param view kflua.View
---@param object? table
---@return boolean
local function is_running(view, object)
  if not object then return true end
  local found = false
  for _, seen in ipairs(view.pods) do
    local pod = seen.pod
    if
      pod.metadata.uid == object.metadata.uid
      or tables.dig(pod.metadata, "ownerReferences", 1, "uid") == object.metadata.uid
    then
      found = true
      local statuses = tables.dig(pod, "status", "containerStatuses")
      if not statuses and pod.status.phase ~= "Succeeded" and pod.status.phase ~= "Failed" then return true end
      for _, container in ipairs(pod.status.phase ~= "Failed" and statuses or {}) do
        if not tables.dig(container, "state", "terminated") then return true end
      end
    end
  end
  return not found
end

local ENDED_BY_US = tables.set "Timeout StartTimeout ImagePull ConfigError Preempted"

---@param result kflua.Result
---@return boolean
local function was_cut_short(result) return result.state == "Cancelled" or ENDED_BY_US[result.reason] == true end

--- What to do about an attempt's objects once its result is recorded. It holds no more than that needs.
---@param attempt kflua.Attempt
---@param view kflua.View
---@param result kflua.Result
---@param is_retried boolean
---@return fun()
local function tidier(attempt, view, result, is_retried)
  local step, places, states = attempt.step, attempt.places, {}
  local is_cut_short = was_cut_short(result)
  for i in ipairs(places) do
    -- What becomes of a submitted object's pods is for its own controller to say.
    local running = is_cut_short or not attempt.workload.pod_selector and is_running(view, view.objects[i])
    states[i] = {
      running = running,
      succeeded = result.state == "Succeeded",
      is_item = attempt.index ~= nil,
      must_stop = is_cut_short or is_retried,
    }
  end
  local index = attempt.index
  return function()
    for i, place in ipairs(places) do
      local ok, err = tasks.try(attempts.tidy, step, place, states[i])
      if not ok then
        step.problems[#step.problems + 1] =
          { index = index, message = tostring(err):gsub(place.name:gsub("%p", "%%%0"), "…") }
      end
    end
    step.run.freed:notify()
  end
end

local verdict_rule = check.record {
  action = check.one_of("retry", "fail"),
  after = check.duration,
  free = check.boolean,
  options = function(options) return check.record(require("kflua.step.options").SHARED)(options) end,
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
---@return kflua.Reading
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
---@param ended kflua.Reading
---@param reader kflua.LogReader
---@param created_at number
---@return kflua.Result
local function result_of(attempt, ended, reader, created_at)
  local result = reading.result(ended)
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

  local position, tidy = record:add(entry), tidier(attempt, follower.view, entry.result, entry.retry ~= nil)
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
        options = require("kflua.step.options").merge(options, entry.retry.options)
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

--- Deals with what earlier drivers left of a step, but for the attempts that it will carry on with.
---@param step kflua.Step
---@param identity_of fun(index?: integer): string? Nil for an item that is no more.
function attempts.sweep(step, identity_of)
  local run, label = step.run, naming.label(step.name)
  local leftovers, units = run.leftovers[label] or {}, run.record.history.steps[step.name].units
  run.leftovers[label] = nil
  tasks.each(#leftovers, 16, function(i)
    local leftover = leftovers[i]
    local index, number =
      math.tointeger(tonumber(leftover.labels["kflua/index"])),
      math.tointeger(tonumber(leftover.labels["kflua/attempt"])) or 0
    local identity, unit = identity_of(index), units[index or 0]
    if not identity or leftover.labels["kflua/key"] ~= naming.attempt(run.id, step.name, identity, index, number) then
      objects.delete(function(request) return run:request(request) end, leftover)
    elseif unit and number <= unit.number then
      local is_adopted = number == unit.number and tables.dig(unit.result, "state") == "Succeeded"
      -- A Job lags behind its pod, so one whose success is recorded is not taken for running.
      local running = leftover.running
        and not (is_adopted and leftover.resource.kind == "Job" and not leftover.labels["kflua/role"])
      for _, entry in ipairs(unit.entries) do
        running = running or entry.number == number and was_cut_short(entry.result)
      end
      attempts.tidy(
        step,
        leftover,
        { running = running, succeeded = is_adopted, is_item = index ~= nil, must_stop = not is_adopted }
      )
    end
  end)
end

return attempts
