--- A run: one start of a script, with its steps, its record and its watches.
local KEYS = require "kflua.base.labels"
local Log = require "kflua.base.log"
local Session = require "kflua.session"
local context = require "kflua.task.context"
local core = require "kflua.core"
local events = require "kflua.engine.run.events"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local DETACH_SECONDS = 5 -- to write what is pending and hand back the lease

---@class kflua.RunOptions
---@field script string The name of the script or the command.
---@field source? string|false The file by which `--resume` finds its runs, if that is not the script in `folder`.
---@field default_id? string The id if the user gives none. Only the user's own run is resumed by it.
---@field folder string Where `files` are.
---@field configure fun(declared?: table<string, kflua.Param>): kflua.Settings, table Gives the parameters too. It is called as late as can be, since a script's parameters decide which flags are kflua's.
---@field sink fun(message: kflua.Message)
---@field display? kflua.Display
---@field on_event? fun(event: kflua.Event)
---@field show? fun(manifest: table) For a dry run.
---@field checking? boolean A dry run that gathers denials and goes on.
---@field intercept? fun(run: kflua.Run) Called when the settings are known. It may end the run.

---@class kflua.Run
---@field id string
---@field options kflua.RunOptions
---@field log kflua.Log
---@field steps table<string, kflua.Step>
---@field order kflua.Step[]
---@field handlers kflua.Handlers
---@field task kflua.core.Task
---@field lease kflua.RunLease
---@field record kflua.Record
---@field workspace kflua.RunWorkspace
---@field resumed boolean
---@field leftovers table<string, kflua.Leftover[]> From earlier drivers, by the label of their step, until it starts.
---@field stopping table<string, string[]> The keys of attempts whose pods were terminating when it resumed, by the same.
---@field uploaded table<string, true>
---@field freed kflua.core.Signal Notified when one of its pods has ended.
---@field given table<string, any> Its parameters.
---@field private own_session? kflua.Session
---@field private own_origin? kflua.Origin
---@field private is_new? boolean It is known to have no record from an earlier driver.
---@field private declared? boolean
---@field private caches table<string, kflua.Cache>
---@field private opening kflua.Semaphore
---@field once table<string, true> The names that kf.once has been given.
local Run = {}
Run.__index = Run

---@param declared? table<string, kflua.Param>
---@return kflua.Session
function Run:session(declared)
  if self.own_session then return self.own_session end
  local settings, given = self.options.configure(declared)
  local session = Session.new(settings, self.log)
  if settings.dry_run then
    session.dry_run = require("kflua.backend.dry_run").new(function(err) self:abort(err) end, self.options.show)
  end
  self.own_session, self.given = session, given
  if not declared then require("kflua.engine.run.params").check({}, given) end
  session:policies()
  if self.options.intercept then self.options.intercept(self) end
  return session
end

---@return kflua.Backend
function Run:backend() return self:session():backend() end

---@return integer
function Run:default_parallelism() return self:backend().parallelism end

--- Stops the run as a detach does, because it cannot go on.
---@param err any
function Run:abort(err)
  if not core.is_error(err) then err = core.error("Failed", tostring(err)) end
  err.detached = true
  self.task:cancel(err)
end

---@return kflua.Origin?
function Run:origin()
  self.own_origin = self.own_origin or require("kflua.record.origin").of_run(self)
  return self.own_origin
end

--- Chooses the id, and finds the run's header if it is one to resume.
---@return table?
function Run:identify()
  local id, found = require("kflua.engine.run.choose").take(self)
  self.id = self.id or id
  return found
end

---@private
---@param history kflua.RunHistory
function Run:gather_leftovers(history)
  local leftovers, stopping = require("kflua.record.objects").list(self:session(), self.id, history)
  for _, leftover in ipairs(leftovers) do
    local step = leftover.labels[KEYS.step] or ""
    self.leftovers[step] = tables.append(self.leftovers[step] or {}, { leftover })
  end
  self.stopping = stopping
end

--- Opens the record and the workspace. If either is refused, the run is left as it was found.
---@private
---@param found? table The header.
---@return kflua.Record
function Run:open_record(found)
  local record
  local ok, err = tasks.try(function()
    record = require("kflua.record.segments").open(self, found)
    self.workspace = require("kflua.engine.run.workspace").open(self, record)
  end)
  if ok then return record end
  if record then record:close() end
  if found and (core.is_error(err, "Usage") or core.is_error(err, "Invalid")) then
    local lease, data = self.lease, found.data
    self.lease = nil
    lease:release { state = data.state, message = data.message, finished = data.finished }
  end
  error(err, 0)
end

---@private
---@param found? table The header.
function Run:begin(found)
  local lease = require("kflua.record.lease").new(self:backend(), self.id)
  if found then
    lease:take(found, self.log)
  else
    lease:create(self.options.script, { params = core.encode_exact(self.given) }, self:origin())
  end
  self.lease = lease
  lease:keep(
    function(err) self:abort(err) end,
    function() self.task:cancel(core.error("Cancelled", "cancelled by `kflua cancel`", { interrupted = true })) end
  )
  local record = self:open_record(found)
  if found then
    self.given = tables.merge(core.json.decode(lease.header.data.params or "{}"), self.given)
    lease:update {
      format = require("kflua.record.header").FORMAT,
      params = core.encode_exact(self.given),
      driver = not self:session().settings.driver_pod and core.null or nil,
    }
  end
  self.resumed = found ~= nil and #record.history.order > 0
  self.log:write(
    "info",
    ("%s run %s on %s"):format(self.resumed and "resuming" or "starting", self.id, self:backend().title),
    { run = self.id }
  )
  if found then self:gather_leftovers(record.history) end
  self.record = record
end

--- Opens the record. A new run's is not made before it is `needed`, so a script that only reads writes nothing.
---@param needed? boolean
---@return kflua.Run self
function Run:open(needed)
  if self.record or self.is_new and not needed then return self end
  local _ <close> = self.opening:take(1)
  if self.record then return self end
  local found = not self.id and self:identify() or nil
  if not found then self.is_new = true end
  if (found or needed) and not self:session().dry_run then
    -- Whoever asked first may be cancelled; the run must not be left half open.
    local ok, err = pcall(core.shield, DETACH_SECONDS, self.begin, self, found)
    if not ok then self:abort(err) end
    tasks.unwrap(ok, err)
  end
  return self
end

---@param declared table<string, kflua.Param>
---@return table<string, any>
function Run:params(declared)
  if self.declared then core.misuse("kf.params can be called only once") end
  self.declared = true
  self:session(declared)
  local params = require "kflua.engine.run.params"
  params.check(declared, self.given) -- before a bad one is recorded
  return params.resolve(declared, self:open().given)
end

--- Metadata for an object that belongs to this run.
---@param name string
---@param labels? table<string, string>
---@param annotations? table<string, string>
---@return table
function Run:metadata(name, labels, annotations)
  local header = self.lease and self.lease.header.metadata
  return {
    name = name,
    labels = tables.merge(labels, { [KEYS.run] = self.id }),
    annotations = tables.unless_empty(annotations),
    ownerReferences = header and { { apiVersion = "v1", kind = "ConfigMap", name = header.name, uid = header.uid } },
  }
end

--- A request that is made only while this driver holds the run.
---@param request kflua.Request It is changed.
---@return table
function Run:request(request)
  request.namespace = request.namespace or self:backend().namespace
  request.guard = function() self.lease:guard() end
  return self:backend():request(request)
end

---@param object table
---@return string?
local function key_of(object) return tables.dig(object.metadata, "labels", KEYS.attempt_name) end

--- The one watch on this run's objects of a resource. They are grouped by attempt.
---@param resource kflua.Resource
---@param namespace string
---@return kflua.Cache
function Run:cache(resource, namespace)
  local name, is_pod = ("%s.%s/%s"):format(resource.plural, resource.group, namespace), resource.kind == "Pod"
  self.caches[name] = self.caches[name]
    or require("kflua.kube.cache").start(self:backend(), {
      resource = resource,
      namespace = namespace,
      query = { labelSelector = KEYS.run .. "=" .. self.id },
      status_only = is_pod,
    }, { group = key_of, trim = is_pod and require("kflua.kube.pod_status").trim or nil })
  return self.caches[name]
end

---@param event table
local function trim_event(event)
  event.involvedObject = { uid = tables.dig(event, "involvedObject", "uid") }
  event.source, event.related, event.series = nil, nil, nil
end

--- The one watch on the events that a field selector picks, as events carry no labels. They are grouped by the uid of
--- what they are about.
---@param selector string
---@param namespace string
---@return kflua.Cache
function Run:events(selector, namespace)
  local name, resource = ("events %s/%s"):format(selector, namespace), require("kflua.kube.resources").known.events
  self.caches[name] = self.caches[name]
    or require("kflua.kube.cache").start(
      self:backend(),
      { resource = resource, namespace = namespace, query = { fieldSelector = selector } },
      { group = function(event) return event.involvedObject.uid end, trim = trim_event }
    )
  return self.caches[name]
end

---@return kflua.Error? failure Of the first step that failed with nobody asking.
function Run:unobserved_failure()
  for _, step in ipairs(self.order) do
    if step:is_unobserved_failure() then return step:failure() end
  end
end

--- What earlier drivers left running for steps that the script no longer has.
---@private
function Run:stop_leftovers()
  local running = {}
  for _, leftovers in pairs(self.leftovers) do
    tables.append(running, tables.map(leftovers, function(leftover) return leftover.running and leftover or nil end))
  end
  tasks.each(#running, 16, function(i)
    require("kflua.record.objects").delete(function(request) return self:request(request) end, running[i])
  end)
end

---@private
---@param err any
function Run:conclude(err)
  local is_detached = core.is_error(err) and err.detached
  local state = not err and "Succeeded"
    or core.is_error(err, "Cancelled") and err.interrupted and "Cancelled"
    or "Failed"
  local message = err and format.clip(tostring(err), 2000) or nil
  if self.record then
    if not is_detached and state ~= "Failed" then self:stop_leftovers() end
    pcall(self.record.flush, self.record)
  end
  if not is_detached and self.id then
    events.emit(self, { event = "run.finished", state = state, message = message })
  end
  if self.lease then
    self.lease:release(
      not is_detached and { state = state, message = message, finished = core.time.format(nil, 3) }
        or { message = message }
    )
  end
end

---@private
---@param err any
function Run:close(err)
  context.update { run = self }
  local is_detached = core.is_error(err) and err.detached
  local ok, problem = pcall(tasks.timeout, is_detached and DETACH_SECONDS or 2 * tasks.GRACE, self.conclude, self, err)
  if not ok and not err then self.log:write("warn", "the run's end could not be recorded: " .. tostring(problem)) end
  for _, open in pairs(tables.merge(self.caches, { record = self.record })) do
    open:close()
  end
  if self.lease then self.lease:stop() end
  if self.own_session then self.own_session:close() end
end

--- Calls `fn` as a run, and gives what pcall would.
---@param fn function
---@param ... any
---@return boolean ok
---@return any ...
function Run:execute(fn, ...)
  local function main(...)
    local defaults = context.get().defaults
    core.set_context { run = self, defaults = defaults, history = {}, path = "", turns = 0, branch = {} }
    local results = table.pack(fn(...))
    self:open() -- so that a flag which the script never came to need is still judged
    return table.unpack(results, 1, results.n)
  end
  self.task = core.spawn("scope", main, ...)
  if not pcall(self.task.join, self.task) then core.shield(math.huge, self.task.join, self.task) end
  local outcome = table.pack(self.task:outcome())
  local err = not outcome[1] and (outcome[2] or "the script raised nil") or self:unobserved_failure()
  pcall(core.shield, 3 * tasks.GRACE, self.close, self, err)
  if err and core.is_error(err, "DryRun") then
    self.log:write("info", err.message)
    return true
  end
  if err then return false, err end
  return table.unpack(outcome, 1, outcome.n)
end

---@param options kflua.RunOptions
---@return kflua.Run
function Run.new(options)
  return setmetatable({
    options = options,
    log = Log.new(options.sink),
    steps = {},
    order = {},
    handlers = {},
    leftovers = {},
    stopping = {},
    uploaded = {},
    caches = {},
    once = {},
    freed = core.signal(),
    opening = require("kflua.task.semaphore").new(1),
  }, Run)
end

---@param call string
---@return kflua.Run
function Run.current(call)
  return context.get().run or core.misuse(call .. " needs a run: use the kflua command, or kf.run")
end

return Run
