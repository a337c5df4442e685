--- A submitted job and its pods, under the keys that Arena gives them. This is pure.
local core = require "kflua.core"
local origin = require "kflua.record.origin"
local phase = require "kflua.base.phase"
local pods_of = require("kflua.kube.pods").find
local tables = require "kflua.base.tables"

local dig = tables.dig

local STATUSES = { Succeeded = "SUCCEEDED", Failed = "FAILED", Running = "RUNNING" }

local gpus_of = require("kflua.kube.pods").gpus

--- As kubectl shows it.
---@param pod table
---@return string
local function status_of(pod)
  if pod.metadata.deletionTimestamp then return "Terminating" end
  local state = dig(pod, "status", "containerStatuses", 1, "state")
  return dig(pod, "status", "reason")
    or dig(state, "waiting", "reason")
    or dig(state, "terminated", "reason")
    or phase.of(pod)
end

---@param status kflua.Status
---@return string
local function arena_status(status)
  if STATUSES[status.state] then return STATUSES[status.state] end
  if status.reason == "Queued" then return "QUEUING" end
  return "PENDING"
end

---@param job table
---@param now number
---@return number seconds
local function duration_of(job, now)
  local started = dig(job, "status", "startTime")
  local finished = dig(job, "status", "completionTime") or dig(core.condition(job, "Failed"), "lastTransitionTime")
  if not started then return 0 end
  if finished then now = core.time.parse(finished) end
  return math.max(now - core.time.parse(started), 0) // 1
end

---@param job table
---@param kind kflua.KindScript
---@param pods table[]
---@param now number
---@return table
return function(job, kind, pods, now)
  local metadata, status = job.metadata, kind.state(job)
  local summary = {
    uuid = metadata.uid,
    name = metadata.name,
    namespace = metadata.namespace,
    status = arena_status(status),
    message = status.message,
    user = dig(origin.of(job), "user"),
    trainer = job.kind:lower(),
    duration = ("%ds"):format(duration_of(job, now)),
    creationTimestamp = math.floor(core.time.parse(metadata.creationTimestamp)),
    requestGPUs = 0,
    allocatedGPUs = 0,
  }
  for _, use in ipairs(pods_of(job)) do
    summary.requestGPUs, summary.priority =
      summary.requestGPUs + use.replicas * gpus_of(use.spec), use.spec.priorityClassName
  end
  summary.instances = tables.map(pods, function(pod)
    local created, is_chief =
      core.time.parse(pod.metadata.creationTimestamp), not kind.is_lead or kind.is_lead(pod, job)
    if phase.of(pod) == "Running" then summary.allocatedGPUs = summary.allocatedGPUs + gpus_of(pod.spec) end
    if is_chief then summary.chiefName = pod.metadata.name end
    return {
      name = pod.metadata.name,
      ip = dig(pod, "status", "podIP"),
      status = status_of(pod),
      age = ("%ds"):format(math.max(now - created, 0) // 1),
      node = pod.spec.nodeName,
      nodeIP = dig(pod, "status", "hostIP"),
      chief = is_chief,
      requestGPUs = gpus_of(pod.spec),
      creationTimestamp = math.floor(created),
    }
  end)
  return summary
end
