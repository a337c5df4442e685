--- kf.runs: looking at runs and ending them, from anywhere, with or without their drivers.
local KEYS = require "kflua.base.labels"
local History = require "kflua.record.history"
local Lease = require "kflua.record.lease"
local Record = require "kflua.record.segments"
local Session = require "kflua.session"
local check = require "kflua.base.check"
local context = require "kflua.task.context"
local core = require "kflua.core"
local header = require "kflua.record.header"
local objects = require "kflua.record.objects"
local origin = require "kflua.record.origin"
local pod_status = require "kflua.kube.pod_status"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.runs
local runs = {}

local CANCEL_SECONDS = 90

---@param id any
---@return kflua.Backend
---@return table header
local function find(id)
  local backend = Session.current():backend()
  local found = header.get(backend, check.argument("kf.runs: the id", id, check.text))
  if found then return backend, found end
  error(
    core.error(
      "NotFound",
      ("there is no run %s in the namespace %s of %s"):format(id, backend.namespace, backend.title)
    )
  )
end

--- The newest first.
---@param options? { all_namespaces?: boolean, mine?: boolean }
---@return kflua.RunSummary[]
function runs.list(options)
  options = check.options("kf.runs.list", options, { all_namespaces = check.boolean, mine = check.boolean })
  local session = Session.current()
  local backend, me = session:backend(), options.mine and origin.person(session)
  local namespace
  if not options.all_namespaces then namespace = backend.namespace end
  return tables.map(header.list(backend, namespace), function(object)
    if me and not origin.is_same_person(origin.of(object), me) then return nil end
    return header.summary(object, core.time.now())
  end)
end

---@param id string
---@return boolean
function runs.exists(id)
  return header.get(Session.current():backend(), check.argument("kf.runs.exists", id, check.text)) ~= nil
end

--- Gives the current run an id, unless the command line does. If that run exists, it is resumed.
--- With `own`, that is only if it is the user's, and came from the same `file`; and a name that is no id is left unused.
---@param id? string
---@param options? { own?: boolean, file?: string }
function runs.name(id, options)
  options = check.options("kf.runs.name", options, { own = check.boolean, file = check.text })
  require("kflua.engine.run.choose").name(require("kflua.engine.run").current("kf.runs.name"), id, options)
end

---@class kflua.StepSummary: kflua.Result
---@field name string
---@field kind string
---@field after string[] The steps that it waited for.
---@field parent? string
---@field size? integer
---@field pods { name: string, state: string, reason?: string, message?: string }[] Those that exist, of a step that has not ended.

---@param step kflua.StepRecord
---@param pods table[]
---@param is_driven boolean
---@return kflua.StepSummary
local function summarize(step, pods, is_driven)
  local unit = step.kind ~= "array" and step.units[0]
  local summary = tables.merge(step.result or step.status or { state = "Waiting", reason = "Starting" }, {
    name = step.name,
    kind = step.kind,
    parent = step.parent,
    size = step.size,
    after = core.list(core.keys(step.after or {})),
    created_at = step.time,
    pods = core.list(),
  })
  if step.result then return summary end
  summary.attempts = unit and #unit.entries - unit.first + 2 or 1
  for index, item in pairs(step.kind == "array" and step.units or {}) do
    local outcome = index < step.size and not item.is_outdated and item.result and item.result.state:lower()
    if outcome == "succeeded" or outcome == "failed" then summary[outcome] = (summary[outcome] or 0) + 1 end
  end
  for i, pod in ipairs(pods) do
    local status = Session.current().scripts:pod_status(pod, false, { name = step.name, kind = step.kind })
    summary.pods[i] =
      { name = pod.metadata.name, state = status.state, reason = status.reason, message = status.message }
    -- With no driver to record it, a job's own pod is the latest news.
    if
      not is_driven
      and step.kind == "job"
      and tonumber(pod.metadata.labels[KEYS.attempt]) > (unit and unit.number or 0)
    then
      summary.state, summary.reason, summary.message = status.state, status.reason, status.message
    end
  end
  return summary
end

--- A script that looks at its own run hears how its steps have ended.
---@param id string
local function observe_own(id)
  local run = context.get().run
  if not run or run.id ~= id then return end
  for _, step in ipairs(run.order) do
    if step.result then context.observe(step.execution.stamp) end
  end
end

--- A run's summary, with its `params` and its `steps`.
---@param id string
---@return table
function runs.get(id)
  local backend, found = find(id)
  local run, history, pods = header.summary(found, core.time.now()), Record.read(backend, found), {}
  observe_own(id)
  local request = {
    resource = resources.known.pods,
    namespace = backend.namespace,
    query = { labelSelector = ("%s,%s=%s"):format(KEYS.step, KEYS.run, id) },
  }
  if not run.finished_at then
    for _, pod in ipairs((core.kube.list(backend, request, pod_status.trim))) do
      local step = tables.dig(pod.metadata, "annotations", KEYS.step) or pod.metadata.labels[KEYS.step]
      pods[step] = tables.append(pods[step] or {}, { pod })
    end
  end
  local message
  if found.data.driver and not (run.driver or run.finished_at) then
    message = require("kflua.api.remote_driver").explain(Session.current(), found)
  end
  return tables.merge(run, {
    message = message,
    params = core.json.decode(found.data.params or "{}"),
    steps = tables.map(
      history.order,
      function(name) return summarize(history.steps[name], pods[name] or {}, run.driver ~= nil) end
    ),
  })
end

local LOG_OPTIONS = {
  step = check.text,
  index = check.integer(0),
  tail = check.integer(0),
  container = check.text,
  follow = check.boolean,
}

--- Calls `fn` with each line, and with a label if the lines may come from more than one pod.
---@param id string
---@param options? { step?: string, index?: integer, tail?: integer, container?: string, follow?: boolean }
---@param fn fun(line: string, label?: string)
function runs.logs(id, options, fn)
  local checked, logs = check.options("kf.runs.logs", options, LOG_OPTIONS), require "kflua.record.logs"
  check.argument("kf.runs.logs: the function", fn, check.callable)
  local backend, found = find(id)
  local function is_driven()
    if found.data.finished then return false end
    return header.summary(found, core.time.now()).state == "Running" or header.has_remote_driver(backend, found)
  end
  local _ <close> = tables.closer(function() observe_own(id) end)
  checked.history = Record.read(backend, found)
  local steps = checked.history.steps
  if checked.step and not steps[checked.step] and not is_driven() then
    error(
      core.error("NotFound", ("run %s has no step '%s'%s"):format(id, checked.step, check.suggest(checked.step, steps)))
    )
  end
  local named = steps[checked.step] or {}
  local size = named.kind == "job" and 1 or named.kind == "array" and named.size
  if checked.index and size and checked.index >= size then
    error(core.error("Usage", ("the step '%s' has no item %d"):format(checked.step, checked.index)))
  end
  local function sink(line, label) fn(core.printable(line), label and core.printable(label)) end
  if not checked.follow or found.data.finished then return logs.read(Session.current(), id, checked, sink) end
  if found.data.driver and found.data.state == "Waiting" then
    require("kflua.api.remote_driver").await_start(Session.current(), found, id)
  end
  logs.follow(Session.current(), id, checked, sink, function()
    found = select(2, find(id))
    if is_driven() and not checked.step then return nil end
    local history = Record.read(backend, found)
    local step = history.steps[checked.step]
    local unit = step and checked.index and step.units[checked.index]
    local has_result = step and step.result or unit and unit.result and not unit.is_outdated
    if not is_driven() or has_result then return history end
  end)
end

--- Does what the driver would, for a run that has none.
---@param backend kflua.Backend
---@param found table
---@param id string
local function cancel_without_driver(backend, found, id)
  local session, lease = Session.current(), Lease.new(backend, id)
  local function send(request) return backend:request(request) end
  if found.data.driver then
    objects.delete(send, { resource = resources.known.jobs, namespace = backend.namespace, name = found.data.driver })
  end
  lease:take(select(2, find(id)), session.log)
  -- The record only tells of other kinds of object, so a damaged one does not keep a run from being deleted.
  local ok, history = tasks.try(Record.read, backend, found)
  if not ok and not core.is_error(history, "Invalid") then error(history, 0) end
  local running = tables.map(objects.list(session, id, ok and history or History.new()), function(object)
    if object.running then return object end
  end)
  tasks.each(#running, 16, function(i) objects.delete(send, running[i]) end)
  lease:release { state = "Cancelled", message = "cancelled by `kflua cancel`", finished = core.time.format(nil, 3) }
end

--- Stops a run's unfinished steps, and returns when that is done.
---@param id string
---@return boolean cancelled False if it had ended already.
function runs.cancel(id)
  local backend, found = find(id)
  if found.data.finished then return false end
  if Session.current().dry_run then return true end
  if header.summary(found, core.time.now()).driver then
    header.request(
      backend,
      id,
      { verb = "patch", patch_type = "merge", body = { data = { cancel = core.time.format() } } }
    )
    local deadline = core.now() + CANCEL_SECONDS
    local function has_let_go(object) return not object.data.holder end
    repeat -- nothing tells of a driver's death, so the wait is begun anew now and then
      tasks.try(
        Session.current():client().wait,
        Session.current():client(),
        "configmaps",
        found.metadata.name,
        { test = has_let_go, timeout = 2 }
      )
      found = select(2, find(id))
      local summary = header.summary(found, core.time.now())
    until not summary.driver or core.time.now() - summary.seen_at > Lease.SECONDS or core.now() > deadline
  end
  if not found.data.finished then cancel_without_driver(backend, found, id) end
  return true
end

--- Cancels a run, and deletes its record and its objects. Locally its workspace goes too.
---@param id string
function runs.delete(id)
  runs.cancel(id)
  local _, found = find(id)
  Session.current():client():delete("configmaps", found.metadata.name, { uid = found.metadata.uid })
end

--- One self-contained HTML page about a run.
---@param id string
---@return string
function runs.report(id)
  local backend, found = find(id)
  return require("kflua.api.report")(header.summary(found, core.time.now()), (Record.read(backend, found)))
end

return runs
