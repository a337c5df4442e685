--- Leader election by a Lease, so that one of several controllers acts.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local header = require "kflua.record.header"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local NAME, HOLDER = "kflua-controller", KEYS.holder
local LEASE_SECONDS, TRUSTED_SECONDS, RENEW_SECONDS, RETRY_SECONDS = 15, 10, 4, 1

---@class kflua.Leader
---@field private backend kflua.Backend
---@field private holder kflua.Holder
---@field private lease? table
---@field private renewed number
local Leader = {}
Leader.__index = Leader

---@param backend kflua.Backend
---@return kflua.Leader
function Leader.new(backend) return setmetatable({ backend = backend, holder = header.this_process() }, Leader) end

---@private
---@param verb string
---@param body? table
---@return table? lease Nil if it is not there, or somebody else was quicker.
function Leader:send(verb, body)
  local request = { verb = verb, resource = resources.known.leases, namespace = self.backend.namespace, body = body }
  request.name, request.skip_policies, request.urgent = verb ~= "create" and NAME or nil, true, true
  local ok, reply = tasks.try(self.backend.request, self.backend, request)
  return ok and reply
    or not (core.is_error(reply) and (reply.status == 404 or reply.status == 409)) and error(reply, 0)
    or nil
end

---@private
---@return string
function Leader:identity() return ("%s_%s"):format(self.holder.host, self.holder.id) end

---@private
---@param lease? table
---@return boolean
function Leader:claim(lease)
  local started, now = core.system.uptime(), core.time.format(nil, 6)
  local is_ours = tables.dig(lease, "spec", "holderIdentity") == self:identity()
  local body = core.patch.merge(lease or { apiVersion = "coordination.k8s.io/v1", kind = "Lease" }, {
    metadata = { name = NAME, annotations = { [HOLDER] = core.json.encode(self.holder) } },
    spec = {
      holderIdentity = self:identity(),
      leaseDurationSeconds = LEASE_SECONDS,
      renewTime = now,
      acquireTime = not is_ours and now or nil,
    },
  })
  body.spec.leaseTransitions = (body.spec.leaseTransitions or -1) + (is_ours and 0 or 1)
  self.lease = self:send(lease and "update" or "create", body)
  if self.lease then self.renewed = started end
  return self.lease ~= nil
end

--- Waits until the lease is free, or its holder is dead, or has not renewed it for a lease's time on our own clock.
---@param log kflua.Log
function Leader:acquire(log)
  local version, since, told = nil, 0, false
  while true do
    local lease = self:send("get")
    local identity = tables.dig(lease, "spec", "holderIdentity") or ""
    if lease and lease.metadata.resourceVersion ~= version then
      version, since = lease.metadata.resourceVersion, core.now()
    end
    local holder = header.holder { data = { holder = tables.dig(lease, "metadata", "annotations", HOLDER) } }
    local is_free = identity == "" or holder and header.is_alive(holder) == false or core.now() - since > LEASE_SECONDS
    if is_free and self:claim(lease) then return end
    if not told and not is_free then log:write("info", ("%s leads; waiting to take over"):format(identity)) end
    told = told or not is_free
    core.sleep(RETRY_SECONDS)
  end
end

--- Renews the lease, and raises once another holds it.
function Leader:keep()
  while true do
    core.sleep(RENEW_SECONDS)
    if not self:claim(self.lease) then
      local lease = self:send("get")
      if tables.dig(lease, "spec", "holderIdentity") ~= self:identity() or not self:claim(lease) then
        error(core.error("LeaseLost", "another controller has taken over"))
      end
    end
  end
end

--- Returns once it is safe to write.
function Leader:guard()
  while core.system.uptime() - self.renewed > TRUSTED_SECONDS do
    core.sleep(RETRY_SECONDS)
  end
end

function Leader:release()
  if self.lease then
    self:send("update", core.patch.merge(self.lease, { spec = { holderIdentity = "", leaseDurationSeconds = 1 } }))
  end
end

return Leader
