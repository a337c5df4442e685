--- One driver holds a run, by a lease in its header.
local KEYS = require "kflua.base.labels"
local Lease = require "kflua.kube.lease"
local core = require "kflua.core"
local header = require "kflua.record.header"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"

local POLL_SECONDS = 0.5

---@class kflua.RunLease: kflua.Lease
---@field header table
---@field private id string
---@field private keeper? kflua.core.Task
---@field private watch? kflua.Cache
local RunLease = setmetatable({}, Lease)
RunLease.__index = RunLease

---@param backend kflua.Backend
---@param id string
---@return kflua.RunLease
function RunLease.new(backend, id) return setmetatable(tables.merge(Lease.fields(backend), { id = id }), RunLease) end

---@protected
function RunLease:refresh()
  local current = header.get(self.backend, self.id)
  if not current or current.metadata.uid ~= self.header.metadata.uid then
    error(core.error("LeaseLost", ("run %s has been deleted"):format(self.id)))
  end
  self.header = current
end

---@protected
---@param data table
function RunLease:put(data)
  local body = { metadata = { resourceVersion = self.header.metadata.resourceVersion }, data = data }
  self.header = header.request(self.backend, self.id, { verb = "patch", patch_type = "merge", body = body })
end

---@protected
---@return kflua.LeaseRecord?
function RunLease:record()
  local holder = header.holder(self.header)
  return holder and { is_ours = holder.id == self.holder.id, holder = holder, renewal = self.header.data.renewed }
end

---@protected
---@return table
function RunLease.renewal() return { renewed = core.time.format(nil, 6) } end

---@protected
---@return kflua.Error
function RunLease:taken_over() return self:held("has been taken over by") end

---@private
---@return table
function RunLease:claim()
  return tables.merge(self:renewal(), { holder = core.json.encode(self.holder), state = "Running" })
end

---@private
---@param verb string
---@return kflua.Error
function RunLease:held(verb)
  local holder, who = header.holder(self.header), "another driver"
  if holder then who = ("pid %s on %s"):format(holder.pid, holder.host) end
  if holder and Lease.is_alive(holder) and core.system.is_stopped(holder.pid) then
    who = ("%s, which is stopped: continue it (fg, or kill -CONT %d), or end it"):format(who, holder.pid)
  end
  return core.error("LeaseLost", ("run %s %s %s"):format(self.id, verb, who))
end

--- Makes the run. Raises AlreadyExists if another driver was quicker.
---@param script string
---@param fields table<string, string>
---@param from? kflua.Origin
function RunLease:create(script, fields, from)
  self.renewed = core.system.uptime()
  self.header = header.request(
    self.backend,
    self.id,
    { verb = "create", body = header.new(self.id, script, tables.merge(fields, self:claim()), from) }
  )
end

--- Raises at once if the holder is a process on this machine that is still at work.
---@private
function RunLease:refuse_live_holder()
  local holder = header.holder(self.header)
  if not (holder and Lease.is_alive(holder)) then return end
  if core.time.now() - core.time.parse(self.header.data.renewed) < Lease.SECONDS then
    error(self:held("is being driven by"))
  end
  if self.backend.has_running and self.backend:has_running(self.id) then
    error(self:held("has jobs that are being run by"))
  end
end

--- Takes over a run whose lease is free or has expired, and raises if another driver keeps it.
---@param object table Its header.
---@param log kflua.Log
function RunLease:take(object, log)
  self.header = object
  local cleared = { cancel = core.null, finished = core.null, message = core.null }
  repeat
    self:refuse_live_holder()
    if self:is_held() then
      log:write("info", self:held("was held by").message .. "; waiting to see whether it still is")
    end
    if not self:await_expiry(POLL_SECONDS) then error(self:held("is being driven by")) end
  until self:write(tables.merge(cleared, self:claim())) or self:is_ours()
end

--- Renews the lease from now on.
---@param on_lost fun(err: kflua.Error)
---@param on_cancel fun() Called if somebody asks for the run to be cancelled.
function RunLease:keep(on_lost, on_cancel)
  local query =
    { fieldSelector = "metadata.name=" .. self.header.metadata.name, labelSelector = KEYS.run .. "=" .. self.id }
  self.watch = core.kube.cache(
    self.backend,
    { resource = resources.known.configmaps, namespace = self.backend.namespace, query = query }
  )
  self.watch:listen("*", function(type, object)
    if type == "ERROR" then return end
    if type == "DELETED" or tables.dig(header.holder(object), "id") ~= self.holder.id then
      self:distrust()
    elseif object.data.cancel then
      on_cancel()
    end
  end)
  local function on_renewed()
    if self.header.data.cancel then on_cancel() end
  end
  self.keeper = core.spawn("daemon", function()
    local _, err = pcall(self.keep_renewing, self, on_renewed)
    if not core.cancelled() then
      on_lost(err --[[@as kflua.Error]])
    end
  end)
end

function RunLease:stop()
  if not self.keeper then return end
  self.keeper:cancel()
  self.watch:close()
end

---@param data table How the run stands.
function RunLease:release(data)
  self:stop()
  self:give_up(tables.merge(data, self:renewal(), { holder = core.null, cancel = core.null }))
end

return RunLease
