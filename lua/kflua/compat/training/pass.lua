--- One pass of the reconciler over a training job: the new status, and the plan so far.
local conditions = require "kflua.controller.conditions"
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local phase = require "kflua.base.phase"
local tables = require "kflua.base.tables"

local COUNTERS = { Created = "created", Succeeded = "successful", Failed = "failed" }
local EVENTS = { Succeeded = "Normal", Suspended = "Normal", Failed = "Warning", Restarting = "Warning" }

---@class kflua.Pass
---@field job table
---@field policy table Its run policy.
---@field now number
---@field status table
---@field plan table
---@field pods table<string, table> By name, like the services.
---@field services table<string, table>
---@field pod_group? table
local Pass = {}
Pass.__index = Pass

---@param job table
---@param owned table[]
---@param now number
---@return kflua.Pass
function Pass.new(job, owned, now)
  local status, by_kind = core.copy(job.status) or {}, { Pod = {}, Service = {}, PodGroup = {} }
  status.replicaStatuses = status.replicaStatuses or core.object()
  for _, object in ipairs(owned) do
    by_kind[object.kind][object.metadata.name] = object
  end
  return setmetatable({
    job = job,
    policy = tables.dig(job, "spec", "runPolicy") or {},
    now = now,
    status = status,
    plan = { status = status, create = {}, delete = {}, events = {}, counts = {} },
    pods = by_kind.Pod,
    services = by_kind.Service,
    pod_group = by_kind.PodGroup[job.metadata.name],
  }, Pass)
end

---@param job table
---@param what string
---@return kflua.Sample
function Pass.counter(job, what)
  local labels = { job_namespace = job.metadata.namespace, framework = frameworks.of[job.kind].name }
  return { name = ("training_operator_jobs_%s_total"):format(what), labels = labels }
end

---@param type "Normal"|"Warning"
---@param reason string
---@param message string
function Pass:event(type, reason, message)
  table.insert(self.plan.events, { type = type, reason = reason, message = message })
end

---@param object? table
function Pass:delete(object)
  if object and not object.metadata.deletionTimestamp then table.insert(self.plan.delete, object) end
end

---@param seconds number
function Pass:wake_after(seconds) self.plan.after = math.min(self.plan.after or math.huge, seconds) end

---@param type string
---@return boolean
function Pass:is(type) return core.condition({ status = self.status }, type) ~= nil end

---@return boolean
function Pass:has_ended() return conditions.has_ended(self.status) end

---@param type string
---@param what string What has happened to the job, such as "is running".
---@param changes? { status?: string, reason?: string }
function Pass:set(type, what, changes)
  local message = ("%s %s %s."):format(self.job.kind, self.job.metadata.name, what)
  local condition = tables.merge({ type = type, reason = self.job.kind .. type, message = message }, changes)
  if not conditions.set(self.status, condition, self.now) then return end
  if type == "Running" then
    conditions.remove(self.status, "Restarting")
  elseif type == "Restarting" then
    conditions.remove(self.status, "Running")
  elseif phase.is_terminal(type) then
    conditions.turn_off(self.status, "Running")
    conditions.remove(self.status, "Restarting")
    self.status.completionTime = self.status.completionTime or core.time.format(self.now)
  end
  if EVENTS[type] then self:event(EVENTS[type], condition.reason, message) end
  if COUNTERS[type] then table.insert(self.plan.counts, Pass.counter(self.job, COUNTERS[type])) end
end

return Pass
