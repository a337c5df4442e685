--- One driver holds a run, by a lease in its header.
local KEYS = require "kflua.base.labels"
local Cache = require "kflua.kube.cache"
local core = require "kflua.core"
local header = require "kflua.record.header"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local RENEW_SECONDS = 4
local TRUSTED_SECONDS = 10 -- after which it must be renewed before anything is written

---@class kflua.Lease
---@field header table
---@field private backend kflua.Backend
---@field private id string
---@field private holder kflua.Holder
---@field private renewed number By the clock that counts a suspension.
---@field private lost? kflua.Error
---@field private to_keeper kflua.core.Signal
---@field private from_keeper kflua.core.Signal
---@field private keeper? kflua.core.Task
---@field private watch? kflua.Cache
local Lease = {}
Lease.__index = Lease

---@param backend kflua.Backend
---@param id string
---@return kflua.Lease
function Lease.new(backend, id)
  local holder = header.this_process()
  return setmetatable(
    { backend = backend, id = id, holder = holder, to_keeper = core.signal(), from_keeper = core.signal() },
    Lease
  )
end

---@private
---@return table
function Lease:claim()
  return { holder = core.json.encode(self.holder), renewed = core.time.format(nil, 6), state = "Running" }
end

---@private
---@param object table
---@return boolean
function Lease:is_ours(object) return tables.dig(header.holder(object), "id") == self.holder.id end

--- Changes the header if it is still at the version that we know.
---@private
---@param data table
---@return boolean written If not, `header` is now what is there.
function Lease:write(data)
  local started, body =
    core.system.uptime(), { metadata = { resourceVersion = self.header.metadata.resourceVersion }, data = data }
  local ok, reply =
    tasks.try(header.request, self.backend, self.id, { verb = "patch", patch_type = "merge", body = body })
  if ok then
    self.header, self.renewed = reply, started
    return true
  end
  if not core.is_error(reply, "Conflict") and not core.is_error(reply, "NotFound") then error(reply, 0) end
  local current = header.get(self.backend, self.id)
  if not current or current.metadata.uid ~= self.header.metadata.uid then
    error(core.error("LeaseLost", ("run %s has been deleted"):format(self.id)))
  end
  self.header = current
  return false
end

---@private
---@param verb string
---@return kflua.Error
function Lease:held(verb)
  local holder = header.holder(self.header)
  local who = holder and ("pid %s on %s"):format(holder.pid, holder.host) or "another driver"
  if holder and header.is_alive(holder) and core.system.is_stopped(holder.pid) then
    who = ("%s, which is stopped: continue it (fg, or kill -CONT %d), or end it"):format(who, holder.pid)
  end
  return core.error("LeaseLost", ("run %s %s %s"):format(self.id, verb, who))
end

--- Makes the run. Raises AlreadyExists if another driver was quicker.
---@param script string
---@param fields table<string, string>
---@param from? kflua.Origin
function Lease:create(script, fields, from)
  self.renewed = core.system.uptime()
  self.header = header.request(
    self.backend,
    self.id,
    { verb = "create", body = header.new(self.id, script, tables.merge(fields, self:claim()), from) }
  )
end

--- Takes over a run whose lease is free, or whose holder is dead, or has not renewed it for a lease's time
--- on our own clock.
---@param object table Its header.
---@param log kflua.Log
function Lease:take(object, log)
  self.header = object
  local claim = { cancel = core.null, finished = core.null, message = core.null }
  repeat
    local holder, seen, since = header.holder(self.header), self.header.data.renewed, core.now()
    local alive = holder and header.is_alive(holder)
    if alive and core.time.now() - core.time.parse(seen) < header.LEASE_SECONDS then
      error(self:held("is being driven by"))
    end
    if alive and self.backend.has_running and self.backend:has_running(self.id) then
      error(self:held("has jobs that are being run by"))
    end
    if holder and alive ~= false then
      log:write("info", self:held("was held by").message .. "; waiting to see whether it still is")
    end
    while holder and alive ~= false and core.now() - since < header.LEASE_SECONDS do
      core.sleep(0.5)
      self.header = header.get(self.backend, self.id)
        or error(core.error("LeaseLost", ("run %s has been deleted"):format(self.id)))
      holder = header.holder(self.header)
      if holder and self.header.data.renewed ~= seen then error(self:held("is being driven by")) end
    end
  until self:write(tables.merge(claim, self:claim())) or self:is_ours(self.header)
  self.renewed = self.renewed or -math.huge
end

--- Changes the header, for as long as it is ours.
---@param data table
function Lease:update(data)
  while not self:write(data) do
    if not self:is_ours(self.header) then error(self:held("has been taken over by")) end
  end
end

--- Renews the lease from now on.
---@param on_lost fun(err: kflua.Error)
---@param on_cancel fun() Called if somebody asks for the run to be cancelled.
function Lease:keep(on_lost, on_cancel)
  local query =
    { fieldSelector = "metadata.name=" .. self.header.metadata.name, labelSelector = KEYS.run .. "=" .. self.id }
  self.watch = Cache.start(
    self.backend,
    { resource = resources.known.configmaps, namespace = self.backend.namespace, query = query }
  )
  self.watch:listen("*", function(type, object)
    if type == "ERROR" then return end
    if type == "DELETED" or not self:is_ours(object) then
      self.renewed = -math.huge
      self.to_keeper:notify()
    elseif object.data.cancel then
      on_cancel()
    end
  end)
  self.keeper = core.spawn("daemon", function()
    local _, err = pcall(function()
      while true do
        self.to_keeper:wait(self.renewed + RENEW_SECONDS - core.system.uptime())
        self:update { renewed = core.time.format(nil, 6) }
        self.from_keeper:notify()
        if self.header.data.cancel then on_cancel() end
      end
    end)
    if core.cancelled() then return end
    self.lost = err
    self.from_keeper:notify()
    on_lost(err)
  end)
end

--- Returns once it is safe to write: after an outage or a sleep, not before the lease has been renewed.
function Lease:guard()
  while not self.lost and core.system.uptime() - self.renewed > TRUSTED_SECONDS do
    self.to_keeper:notify()
    self.from_keeper:wait()
  end
  if self.lost then error(self.lost, 0) end
end

function Lease:stop()
  if not self.keeper then return end
  self.keeper:cancel()
  self.watch:close()
end

---@param data table How the run stands.
function Lease:release(data)
  self:stop()
  if self.lost then return end
  data = tables.merge(data, { holder = core.null, cancel = core.null, renewed = core.time.format(nil, 6) })
  while not self:write(data) and self:is_ours(self.header) do
    core.sleep(0)
  end
end

return Lease
