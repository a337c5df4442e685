--- What a pod's status, or a refusal, means for an attempt. These functions are pure.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local pod_status = {}

local dig = tables.dig

---@class kflua.AttemptStatus: kflua.Result
---@field hopeless? boolean It is waiting for something that cannot come.
---@field overdue? { after: number, message: string } It fails if it still stands so this long after its launch.
---@field output? string The termination message.
---@field output_limit? integer

local DISRUPTIONS =
  tables.set "Evicted Preempting Shutdown Terminated NodeShutdown NodeAffinity NodeLost UnexpectedAdmissionError"
local WAITS = {
  ErrImagePull = "ImagePull",
  ImagePullBackOff = "ImagePull",
  ImageInspectError = "ImagePull",
  InvalidImageName = "ImagePull",
  ErrImageNeverPull = "ImagePull",
  CreateContainerConfigError = "ConfigError",
  CreateContainerError = "ConfigError",
}
local REFUSALS = tables.set "FailedCreate FailedCreatePod FailedMount"
local DELAYS = {
  Pulling = "Pulling",
  FailedAttachVolume = "Preparing",
  FailedCreatePodContainer = "Preparing",
  FailedCreatePodSandBox = "Preparing",
  FailedMapVolume = "Preparing",
  FailedPrepareDynamicResources = "Preparing",
  NetworkNotReady = "Preparing",
}
local HOPELESS = tables.set "InvalidImageName ErrImageNeverPull"

-- The kubelet cuts each termination message to 4 KiB, and all those of a pod to 12 KiB.
local MAX_MESSAGE, MAX_MESSAGES = 4096, 12288

---@param containers? table[]
---@return table[]
local function only_names(containers)
  return tables.map(containers, function(container) return { name = container.name } end)
end

--- Drops what `of` does not read, as a run's cache may hold thousands of pods.
---@param pod table
function pod_status.trim(pod)
  local spec = pod.spec or {}
  pod.spec = {
    containers = only_names(spec.containers),
    initContainers = spec.initContainers and only_names(spec.initContainers),
    schedulerName = spec.schedulerName,
    schedulingGates = spec.schedulingGates,
    terminationGracePeriodSeconds = spec.terminationGracePeriodSeconds,
  }
end

--- The container that decides: the one that the annotation kflua/main names, the one named main, or else the first.
---@param pod table
---@return string
function pod_status.main_of(pod)
  local containers = dig(pod, "spec", "containers")
  return (tables.named(containers, dig(pod.metadata, "annotations", KEYS.main) or "main") or dig(containers, 1) or {
    name = "main",
  }).name
end

--- The container whose log tells how a pod has fared: the main one, or an init container whose failure kept it from running.
---@param pod table
---@return string
function pod_status.log_container_of(pod)
  local main = pod_status.main_of(pod)
  local state = dig(tables.named(dig(pod, "status", "containerStatuses"), main), "state")
  if dig(pod, "status", "phase") ~= "Failed" or dig(state, "running") or dig(state, "terminated") then return main end
  for _, container in ipairs(dig(pod, "status", "initContainerStatuses") or {}) do
    if (dig(container, "state", "terminated", "exitCode") or 0) ~= 0 then return container.name end
  end
  return main
end

---@param text? string
---@return number?
local function time_of(text)
  local seconds = text and core.time.parse(text)
  return seconds and seconds > 0 and seconds or nil -- a container that never started says 1970
end

--- Whether the kubelet evicted the pod for passing a storage limit of its own, which another attempt would pass too.
--- Only the message tells this from an eviction for the node's sake.
---@param status table
---@return boolean
local function passed_storage_limit(status)
  return status.reason == "Evicted" and (status.message or ""):find("exceed%a+ [^.]*limit") ~= nil
end

--- Why and when something outside the program set about ending the pod, if anything has.
---@param pod table
---@param is_gone? boolean
---@return string? why
---@return number when
local function disruption_of(pod, is_gone)
  local target, metadata, reason =
    core.condition(pod, "DisruptionTarget"), pod.metadata, dig(pod, "status", "reason") or ""
  if target then return target.message or target.reason, time_of(target.lastTransitionTime) or 0 end
  local message = dig(pod, "status", "message") or reason
  if DISRUPTIONS[reason] or reason:find("^OutOf") then return message, 0 end
  local deleted = time_of(metadata.deletionTimestamp)
  if deleted or is_gone then
    return "its pod was deleted", deleted and deleted - (metadata.deletionGracePeriodSeconds or 0) or math.huge
  end
  return nil, 0
end

---@param pod table
---@param ended table A container's terminated state.
---@return kflua.AttemptStatus
local function ending(pod, ended)
  local code, count =
    ended.exitCode or 0, #(dig(pod, "spec", "containers") or {}) + #(dig(pod, "spec", "initContainers") or {})
  local result = {
    state = "Failed",
    reason = "Error",
    exit_code = code,
    started_at = time_of(ended.startedAt),
    finished_at = time_of(ended.finishedAt),
  }
  if ended.reason == "StartError" then
    result.message = "its command could not start: "
      .. (ended.message or ""):gsub("^.*unable to start container process: ", "")
    return result
  end
  result.output, result.output_limit = ended.message, math.min(MAX_MESSAGE, MAX_MESSAGES // math.max(count, 1))
  if dig(pod, "status", "reason") == "DeadlineExceeded" then
    result.reason, result.message = "Timeout", "it ran past its deadline"
  elseif code == 0 then -- even if a child of the program was OOM-killed
    result.state, result.reason = "Succeeded", nil
  elseif ended.reason == "OOMKilled" then
    result.reason, result.message = "OOMKilled", ("it ran out of memory (exit code %d)"):format(code)
  elseif ended.reason == "ContainerStatusUnknown" then
    result.reason, result.message = "Preempted", "its container was lost"
  else
    result.message = "exit code " .. code
  end
  return result
end

---@param pod table
---@return kflua.AttemptStatus
local function waiting(pod)
  local unscheduled = core.condition(pod, "PodScheduled", "False")
  local gate = dig(pod, "spec", "schedulingGates", 1, "name")
  if gate then return { state = "Waiting", reason = "Queued", message = "held back by " .. gate } end
  if unscheduled then
    local message = (unscheduled.message or "")
      :gsub("%.? no new claims to deallocate,", ".")
      :gsub("%s*preemption: .*", "")
    return {
      state = "Waiting",
      reason = message:find('claim "[^"]*" not found') and "ConfigError" or "Unschedulable",
      message = message,
    }
  end
  local initializing
  for _, list in ipairs { "initContainerStatuses", "containerStatuses" } do
    for _, container in ipairs(dig(pod, "status", list) or {}) do
      if list == "initContainerStatuses" and dig(container, "state", "running") then initializing = container.name end
      local state = dig(container, "state", "waiting")
      if state and WAITS[state.reason] then
        return {
          state = "Waiting",
          reason = WAITS[state.reason],
          message = state.message or state.reason,
          hopeless = HOPELESS[state.reason],
        }
      end
    end
  end
  if not initializing then return { state = "Waiting", reason = "Starting" } end
  return { state = "Waiting", reason = "Preparing", message = ("its init container %s is running"):format(initializing) }
end

---@param pod table
---@param is_gone? boolean
---@return kflua.AttemptStatus
function pod_status.of(pod, is_gone)
  local status = pod.status or {}
  local state = dig(tables.named(status.containerStatuses, pod_status.main_of(pod)), "state") or {}
  local result = state.terminated and ending(pod, state.terminated)
  if passed_storage_limit(status) then
    return tables.merge(result, { state = "Failed", reason = "Error", message = status.message })
  end
  local why, when = disruption_of(pod, is_gone)
  if not result and status.phase == "Succeeded" then result = { state = "Succeeded", exit_code = 0 } end
  -- A program that exits with 0 on SIGTERM has not done its work.
  local ended_first = result
    and (
      (result.finished_at or 0) < when
      or result.state == "Succeeded" and pod.metadata.deletionGracePeriodSeconds == 0 and result.finished_at == when
    )
  if why and not ended_first then
    return {
      state = "Failed",
      reason = "Preempted",
      message = why,
      started_at = result and result.started_at or time_of(dig(state, "running", "startedAt")),
    }
  end
  if result then return result end
  if status.phase == "Failed" then
    for _, container in ipairs(status.initContainerStatuses or {}) do
      local code = dig(container, "state", "terminated", "exitCode") or 0
      if code ~= 0 then
        return {
          state = "Failed",
          reason = "Error",
          exit_code = code,
          message = ("init container %s: exit code %d"):format(container.name, code),
        }
      end
    end
    return {
      state = "Failed",
      reason = status.reason == "DeadlineExceeded" and "Timeout" or "Error",
      message = status.message or "its pod failed",
    }
  end
  if state.running or status.phase == "Running" and not state.waiting then
    return { state = "Running", started_at = time_of(dig(state, "running", "startedAt")) }
  end
  return waiting(pod)
end

---@param list? string Such as "pods=1,requests.cpu=500m".
---@return table<string, number>
local function amounts(list)
  local found = {}
  for name, amount in (list or ""):gmatch("([^,=]+)=([^,]+)") do
    found[name] = select(2, pcall(core.quantity, amount))
  end
  return found
end

--- What it means that the server would not create a pod, or that a volume would not mount.
---@param message string
---@return kflua.AttemptStatus
function pod_status.of_refusal(message)
  local quota = message:match("exceeded quota: .*") or message:match("status unknown for quota: .*")
  if not quota then
    return {
      state = "Waiting",
      reason = "ConfigError",
      message = message,
      hopeless = message:find("failed quota: ") ~= nil,
    }
  end
  local limits = amounts(quota:match("limited: (%S+)"))
  for name, wanted in pairs(amounts(quota:match("requested: (%S+)"))) do
    if type(wanted) == "number" and type(limits[name]) == "number" and wanted > limits[name] then
      return {
        state = "Waiting",
        reason = "ConfigError",
        message = "it asks for more than the whole quota: " .. quota,
        hopeless = true,
      }
    end
  end
  return { state = "Waiting", reason = "Quota", message = quota }
end

--- What an event about a pod or its owner says of a wait, if anything.
---@param event table
---@return kflua.AttemptStatus?
function pod_status.of_event(event)
  local message = event.message or ""
  if REFUSALS[event.reason] then return pod_status.of_refusal((message:gsub("^Error creating: ", ""))) end
  return DELAYS[event.reason] and { state = "Waiting", reason = DELAYS[event.reason], message = message }
end

--- A scheduler that is not installed says nothing at all. This is for a pod that has been waiting for a while.
---@param pod table
---@return kflua.AttemptStatus?
function pod_status.unscheduled_reason(pod)
  local scheduler = dig(pod, "spec", "schedulerName")
  if not scheduler or core.condition(pod, "PodScheduled") or core.condition(pod, "PodScheduled", "False") then
    return nil
  end
  return {
    state = "Waiting",
    reason = "Unschedulable",
    message = ("the scheduler '%s' has not looked at it"):format(scheduler),
  }
end

--- Turns the termination message into `outputs`. One that was cut, or is no JSON, fails a success.
---@param ended kflua.AttemptStatus
---@return kflua.Result
function pod_status.result(ended)
  local result = {
    state = ended.state,
    reason = ended.reason,
    message = ended.message,
    exit_code = ended.exit_code,
    started_at = ended.started_at,
    finished_at = ended.finished_at,
  }
  if not ended.output or not ended.output:find("%S") then return result end
  local ok, outputs = false, ("it has %d bytes or more; put large data in the workspace"):format(ended.output_limit)
  if #ended.output < ended.output_limit then
    ok, outputs = pcall(core.json.decode, ended.output)
  end
  if ok then
    result.outputs = outputs
  elseif result.state == "Succeeded" then
    result.state, result.reason, result.message = "Failed", "BadOutput", "$KFLUA_OUTPUT: " .. tostring(outputs)
  end
  return result
end

return pod_status
