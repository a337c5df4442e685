--- A run: one start of a script, with its settings, its steps and its record.
local Semaphore = require "kflua.task.semaphore"
local Log = require "kflua.base.log"
local Session = require "kflua.session"
local context = require "kflua.task.context"
local core = require "kflua.core"
local events = require "kflua.engine.run.events"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local DETACH_SECONDS = 5 -- to write what is pending and hand back the lease
local FATAL = tables.set "Unavailable Unauthorized TLS Storage LeaseLost"

---@class kflua.RunOptions: kflua.DryRunOptions
---@field script string The name of the script or the command.
---@field source? string|false The file by which `--resume` finds its runs, if that is not the script in `folder`.
---@field default_id? string The id if the user gives none. Only the user's own run is resumed by it.
---@field folder string Where `files` are.
---@field configure fun(declared?: table<string, kflua.Param>): kflua.Settings, table Gives the parameters too. It is called as late as can be, since a script's parameters decide which flags are kflua's.
---@field sink fun(message: kflua.Message)
---@field display? kflua.Display
---@field on_event? fun(event: kflua.Event)
---@field intercept? fun(run: kflua.Run) Called when the settings are known. It may end the run.

---@class kflua.Run
---@field id string
---@field options kflua.RunOptions
---@field log kflua.Log
---@field steps table<string, kflua.Step>
---@field order kflua.Step[]
---@field handlers kflua.Handlers
---@field owner kflua.Owner From when it has an id.
---@field record kflua.Record
---@field workspace kflua.RunWorkspace
---@field leftovers? kflua.Leftovers If it is resumed.
---@field given table<string, any> Its parameters.
---@field private task kflua.core.Task
---@field private own_session? kflua.Session
---@field private own_origin? kflua.Origin
---@field private is_new? boolean It is known to have no record from an earlier driver.
---@field private declared? boolean
---@field private opening kflua.Semaphore
local Run = {}
Run.__index = Run

---@param declared? table<string, kflua.Param>
---@return kflua.Session
function Run:session(declared)
  if self.own_session then return self.own_session end
  local settings, given = self.options.configure(declared)
  local session = Session.new(settings, self.log)
  if settings.dry_run then session:begin_dry_run(function(err) self:abort(err) end, self.options) end
  self.own_session, self.given = session, given
  if not declared and next(given) then require("kflua.engine.run.params").check({}, given) end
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

--- Aborts the run if an error means that the driver cannot go on. Its jobs are not at fault, so they are left running.
---@param err any
---@return boolean is_detaching For this cause or another.
function Run:abort_if_fatal(err)
  local cause = core.cancelled() or err
  if not core.is_error(cause) then return false end
  if FATAL[cause.kind] and not core.cancelled() then self:abort(cause) end
  return cause.detached == true
end

--- Cancels the script, as an interrupt does.
---@param err kflua.Error
function Run:cancel(err) self.task:cancel(err) end

---@return kflua.Origin?
function Run:origin()
  self.own_origin = self.own_origin or require("kflua.record.origin").of_run(self:session(), self.options)
  return self.own_origin
end

--- Chooses the id, and finds the run's header if it is one to resume.
---@return table?
function Run:identify()
  local id, found = require("kflua.engine.run.choose").take(self)
  if not self.id then
    self.id, self.owner = id, require("kflua.record.owner").new(self:session(), id)
  end
  return found
end

--- Opens the record and the workspace. If either is refused, the run is left as it was found.
---@private
---@param found? table The header.
---@return kflua.Record
function Run:open_record(found)
  local record
  local ok, err = tasks.try(function()
    record = require("kflua.record.segments").open(self.owner, found, function(failure) self:abort(failure) end)
    self.workspace = require("kflua.engine.run.workspace").open(self.owner, record)
  end)
  if ok then return record end
  if record then record:close() end
  if found and (core.is_error(err, "Usage") or core.is_error(err, "Invalid")) then
    local lease, data = assert(self.owner.lease), found.data
    self.owner.lease = nil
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
  self.owner.lease = lease
  lease:keep(
    function(err) self:abort(err) end,
    function() self:cancel(core.error("Cancelled", "cancelled by `kflua cancel`", { interrupted = true })) end
  )
  local record = self:open_record(found)
  if found then
    self.given = tables.merge(core.json.decode(lease.header.data.params or "{}"), self.given)
    local changes = { format = require("kflua.record.header").FORMAT, params = core.encode_exact(self.given) }
    if not self:session().settings.driver_pod then changes.driver = core.null end
    lease:update(changes)
  end
  local verb = "starting"
  if #record.history.order > 0 then verb = "resuming" end
  self.log:write("info", ("%s run %s on %s"):format(verb, self.id, self:backend().title), { run = self.id })
  if found then self.leftovers = require("kflua.engine.run.leftovers").find(self.owner, record.history) end
  self.record = record
end

--- Opens the record. A new run's is not made before it is `needed`, so a script that only reads writes nothing.
---@param needed? boolean
---@return kflua.Run self
function Run:open(needed)
  if self.record or self.is_new and not needed then return self end
  local _ <close> = self.opening:take(1)
  if self.record then return self end
  local found
  if not self.id then found = self:identify() end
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

--- A step that is tried again takes its namesake's place.
---@param step kflua.Step
function Run:add_step(step)
  self.steps[step.name], self.order[#self.order + 1] = step, step
end

---@return kflua.Error? failure Of the first step that failed with nobody asking.
function Run:unobserved_failure()
  for _, step in ipairs(self.order) do
    if step:is_unobserved_failure() then return step:failure() end
  end
end

---@param err any
---@return boolean
local function is_detach(err) return core.is_error(err) and err.detached == true end

---@param err any
---@return "Succeeded"|"Cancelled"|"Failed"
local function state_after(err)
  if not err then return "Succeeded" end
  if core.is_error(err, "Cancelled") and err.interrupted then return "Cancelled" end
  return "Failed"
end

--- Records how the run has ended, and hands back the lease. A run that detaches has not ended.
---@private
---@param err any
function Run:conclude(err)
  local state, changes = state_after(err), {}
  if err then changes.message = format.clip(tostring(err), 2000) end
  if self.record then
    if self.leftovers and not is_detach(err) and state ~= "Failed" then self.leftovers:stop_rest() end
    pcall(self.record.flush, self.record)
  end
  if not self.id then return end
  if not is_detach(err) then
    events.emit(self, { event = "run.finished", state = state, message = changes.message })
    changes.state, changes.finished = state, core.time.format(nil, 3)
  end
  if self.owner.lease then self.owner.lease:release(changes) end
end

---@private
---@param err any
function Run:close(err)
  context.update { run = self }
  local seconds = 2 * tasks.GRACE
  if is_detach(err) then seconds = DETACH_SECONDS end
  local ok, problem = pcall(tasks.timeout, seconds, self.conclude, self, err)
  if not ok and not err then self.log:write("warn", "the run's end could not be recorded: " .. tostring(problem)) end
  if self.record then self.record:close() end
  if self.owner then self.owner:close() end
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
  local err
  if outcome[1] then
    err = self:unobserved_failure()
  else
    err = outcome[2] or "the script raised nil"
  end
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
    opening = Semaphore.new(1),
  }, Run)
end

---@param call string
---@return kflua.Run
function Run.current(call)
  return context.get().run or core.misuse(call .. " needs a run: use the kflua command, or kf.run")
end

return Run
