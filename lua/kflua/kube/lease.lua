--- A lease, which one process holds at a time and must keep renewing. A subclass says where it is stored.
local core = require "kflua.core"
local tasks = require "kflua.task"

local RENEW_SECONDS = 4
local TRUSTED_SECONDS = 10 -- after which it must be renewed before anything is written

---@class kflua.Holder
---@field id string
---@field host string
---@field pid integer
---@field space? string With `started`, it lets another process on the same machine see whether this one lives.
---@field started? integer

--- What a stored lease says of whoever holds it.
---@class kflua.LeaseRecord
---@field is_ours boolean
---@field holder? kflua.Holder
---@field renewal string It changes with each renewal.

---@class kflua.Lease
---@field protected backend kflua.Backend
---@field protected holder kflua.Holder This process.
---@field protected renewed number By the clock that counts a suspension.
---@field private lost? any Why it is no longer renewed.
---@field private renewal_wanted kflua.core.Signal
---@field private renewal_done kflua.core.Signal
---@field protected refresh fun(self: any) Reads the stored object.
---@field protected put fun(self: any, change: table) Changes it, if it is still at the version that was read.
---@field protected record fun(self: any): kflua.LeaseRecord? Nil if nobody holds it.
---@field protected renewal fun(self: any): table The change that renews it.
---@field protected taken_over fun(self: any): kflua.Error
local Lease = { SECONDS = 15 }
Lease.__index = Lease

---@param text? string
---@return kflua.Holder?
function Lease.decode_holder(text)
  local ok, holder = pcall(core.json.decode, text or "")
  if ok and type(holder) == "table" then return holder end
  return nil
end

---@param holder kflua.Holder
---@return boolean? alive Nil if that cannot be told from here.
function Lease.is_alive(holder)
  if not holder.space or holder.space ~= core.system.pid_space() then return nil end
  return core.system.started(holder.pid) == holder.started
end

--- The fields that a subclass starts from.
---@param backend kflua.Backend
---@return table
function Lease.fields(backend)
  local system, pid = core.system, core.system.pid()
  local holder = {
    id = core.random_hex(8),
    host = system.hostname(),
    pid = pid,
    space = system.pid_space(),
    started = system.started(pid),
  }
  return {
    backend = backend,
    holder = holder,
    renewed = -math.huge,
    renewal_wanted = core.signal(),
    renewal_done = core.signal(),
  }
end

---@protected
---@return boolean
function Lease:is_ours()
  local record = self:record()
  return record ~= nil and record.is_ours
end

--- Whether it has a holder who is not known to be dead.
---@protected
---@return boolean
function Lease:is_held()
  local record = self:record()
  return record ~= nil and not (record.holder and Lease.is_alive(record.holder) == false)
end

--- Tries a change once. If somebody else was quicker, reads what they wrote.
---@protected
---@param change table
---@return boolean written
function Lease:write(change)
  local started = core.system.uptime()
  local ok, err = tasks.try(self.put, self, change)
  if ok then
    self.renewed = started
    return true
  end
  if not (core.is_error(err, "Conflict") or core.is_error(err, "AlreadyExists") or core.is_error(err, "NotFound")) then
    error(err, 0)
  end
  self:refresh()
  return false
end

--- Changes the stored object, for as long as the lease is ours.
---@param change table
function Lease:update(change)
  while not self:write(change) do
    if not self:is_ours() then error(self:taken_over()) end
  end
end

--- Waits until the lease is free, or its holder is dead, or has not renewed it for a lease's time on our own clock.
---@protected
---@param poll_seconds number
---@return boolean can_be_taken False as soon as its holder renews it.
function Lease:await_expiry(poll_seconds)
  local first, since = self:record(), core.now()
  while first and self:is_held() and core.now() - since < Lease.SECONDS do
    core.sleep(poll_seconds)
    self:refresh()
    local record = self:record()
    if record and record.renewal ~= first.renewal then return false end
  end
  return true
end

--- Keeps renewing the lease. It ends only by raising: LeaseLost, once another holds it.
---@param on_renewed? fun()
function Lease:keep_renewing(on_renewed)
  local _, err = tasks.try(function()
    while true do
      self.renewal_wanted:wait(self.renewed + RENEW_SECONDS - core.system.uptime())
      self:update(self:renewal())
      self.renewal_done:notify()
      if on_renewed then on_renewed() end
    end
  end)
  self.lost = err
  self.renewal_done:notify()
  error(err, 0)
end

--- Holds back writes until the lease has been renewed, which is tried at once.
---@protected
function Lease:distrust()
  self.renewed = -math.huge
  self.renewal_wanted:notify()
end

--- Returns once it is safe to write: after an outage or a sleep, not before the lease has been renewed.
function Lease:guard()
  while not self.lost and core.system.uptime() - self.renewed > TRUSTED_SECONDS do
    self.renewal_wanted:notify()
    self.renewal_done:wait()
  end
  if self.lost then error(self.lost, 0) end
end

--- Writes the change that frees the lease, unless it is not ours.
---@protected
---@param change table
function Lease:give_up(change)
  while not self.lost and self:is_ours() and not self:write(change) do
    core.sleep(0)
  end
end

return Lease
