--- Rollouts of Deployments, StatefulSets and DaemonSets, judged by the rules of `kubectl rollout status`.
local core = require "kflua.core"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local wait = require "kflua.kube.wait"

local dig = tables.dig

local rollout = {}

local DIAGNOSIS_SECONDS = 5
local STALE_SECONDS = 5 -- for which a failure may still be that of the rollout before
local DIAGNOSED_PODS = 250
local STARTING = tables.set "ContainerCreating PodInitializing"
local UNOBSERVED = "its controller has not seen the latest change"

--- The server leaves out a count that is zero.
---@param object table
---@param field string
---@return integer
local function count(object, field) return dig(object, "status", field) or 0 end

---@param object table
---@return boolean
local function is_observed(object) return count(object, "observedGeneration") >= (object.metadata.generation or 1) end

---@param object table
---@param field string
local function require_rolling_update(object, field)
  local strategy = dig(object, "spec", field, "type")
  if strategy == "RollingUpdate" then return end
  local message = "%s %s has no rollout to wait for: its update strategy is %s, and not RollingUpdate"
  error(core.error("Invalid", message:format(object.kind, object.metadata.name, strategy)))
end

---@param object table
---@return boolean
local function has_passed_deadline(object)
  return dig(core.condition(object, "Progressing", "False"), "reason") == "ProgressDeadlineExceeded"
end

---@type table<string, fun(object: table): string?>
local PENDING = {}

function PENDING.Deployment(object)
  if not is_observed(object) then return UNOBSERVED end
  if has_passed_deadline(object) then
    local message = ("Deployment %s has exceeded its progress deadline"):format(object.metadata.name)
    error(core.error("Failed", message, { reason = "ProgressDeadlineExceeded", object = object }))
  end
  local wanted, updated = dig(object, "spec", "replicas") or 0, count(object, "updatedReplicas")
  local old, available = count(object, "replicas") - updated, count(object, "availableReplicas")
  if updated < wanted then return ("%d of %d replicas are updated"):format(updated, wanted) end
  if old > 0 then return ("%d of its old replicas remain"):format(old) end
  if available < updated then return ("%d of %d updated replicas are available"):format(available, updated) end
end

function PENDING.DaemonSet(object)
  require_rolling_update(object, "updateStrategy")
  if not is_observed(object) then return UNOBSERVED end
  local wanted = count(object, "desiredNumberScheduled")
  local updated, available = count(object, "updatedNumberScheduled"), count(object, "numberAvailable")
  if updated < wanted then return ("%d of %d pods are updated"):format(updated, wanted) end
  if available < wanted then return ("%d of %d updated pods are available"):format(available, wanted) end
end

function PENDING.StatefulSet(object)
  require_rolling_update(object, "updateStrategy")
  if not is_observed(object) then return UNOBSERVED end
  local wanted = dig(object, "spec", "replicas") or 0
  local ready, updated = count(object, "readyReplicas"), count(object, "updatedReplicas")
  if ready < wanted then return ("%d of %d pods are ready"):format(ready, wanted) end
  local rolling = dig(object, "spec", "updateStrategy", "rollingUpdate")
  if rolling then
    -- The pods below the partition keep their revision.
    local due = wanted - (rolling.partition or wanted)
    if updated < due then return ("%d of %d pods are updated"):format(updated, due) end
  elseif dig(object, "status", "updateRevision") ~= dig(object, "status", "currentRevision") then
    return ("%d of %d pods are updated"):format(updated, wanted)
  end
end

--- What a rollout still waits for, or nil if it is complete. It raises if the rollout has failed.
---@param object table
---@return string?
function rollout.pending(object) return PENDING[object.kind](object) end

---@param selector table A LabelSelector.
---@return string
local function selector_text(selector)
  local forms = { In = "%s in (%s)", NotIn = "%s notin (%s)", Exists = "%s", DoesNotExist = "!%s" }
  local terms = {}
  for key, value in tables.sorted(selector.matchLabels) do
    terms[#terms + 1] = key .. "=" .. value
  end
  for _, each in ipairs(selector.matchExpressions or {}) do
    terms[#terms + 1] = forms[each.operator]:format(each.key, table.concat(each.values or {}, ","))
  end
  return table.concat(terms, ",")
end

---@param pod table
---@return string? problem
local function pod_problem(pod)
  local unscheduled = core.condition(pod, "PodScheduled", "False")
  if unscheduled then return table.concat({ unscheduled.reason or "Unschedulable", unscheduled.message }, ": ") end
  for _, list in ipairs { "initContainerStatuses", "containerStatuses" } do
    for _, container in ipairs(dig(pod, "status", list) or {}) do
      local waiting, ended = dig(container, "state", "waiting"), dig(container, "state", "terminated")
      local title = ("container %s (%s)"):format(container.name, container.image)
      if waiting and waiting.reason and not STARTING[waiting.reason] then
        return table.concat({ title, waiting.reason, waiting.message }, ": ")
      end
      if ended and ended.exitCode ~= 0 then return ("%s: exit code %d"):format(title, ended.exitCode) end
    end
  end
end

--- Only its pods know why a rollout is stuck. The newest come first, as they are the ones being rolled out.
---@param backend kflua.Backend
---@param object table
---@return string?
local function find_cause(backend, object)
  local refused = core.condition(object, "ReplicaFailure")
  if refused then return refused.message end
  local pods = backend:request({
    verb = "list",
    resource = resources.known.pods,
    namespace = object.metadata.namespace,
    query = { labelSelector = selector_text(object.spec.selector), limit = DIAGNOSED_PODS },
  }).items
  table.sort(pods, function(a, b) return a.metadata.creationTimestamp > b.metadata.creationTimestamp end)
  local unready
  for _, pod in ipairs(pods) do
    if not pod.metadata.deletionTimestamp then
      local problem, condition = pod_problem(pod), core.condition(pod, "Ready", "False")
      if problem then return ("pod %s: %s"):format(pod.metadata.name, problem) end
      if condition and not unready then
        unready = ("pod %s: %s"):format(pod.metadata.name, condition.message or "it is not ready")
      end
    end
  end
  return unready
end

--- The rollout's own error matters more than one in explaining it, such as a missing right to list pods.
---@param backend kflua.Backend
---@param object table
---@return string?
local function cause_if_known(backend, object)
  local task = core.spawn("child", tasks.try, find_cause, backend, object)
  if not task:join(DIAGNOSIS_SECONDS) then
    task:cancel()
    return nil
  end
  local _, ok, cause = task:outcome()
  if ok then return cause end
end

--- As wait.run, for the end of a rollout.
---@param backend kflua.Backend
---@param shared table
---@param request kflua.Request
---@param options table
---@return table object
function rollout.wait(backend, shared, request, options)
  local latest, pending
  local function is_under_way(object) return not has_passed_deadline(object) end
  local function test(object)
    latest = object
    -- After a rollback the controller's first status has the new generation, and still the old failure.
    if is_observed(object) and has_passed_deadline(object) then
      local brief = { test = is_under_way, uid = object.metadata.uid, timeout = STALE_SECONDS }
      pending = "it has exceeded its progress deadline"
      if tasks.try(wait.run, backend, shared, request, brief) then return false end
    end
    pending = rollout.pending(object)
    return not pending
  end
  local ok, result = tasks.try(wait.run, backend, shared, request, tables.merge(options, { test = test }))
  if ok then return result end
  local is_timeout = core.is_error(result, "Timeout")
  if is_timeout then result.message = result.message:gsub("pass its test$", "roll out") end
  if latest and (is_timeout or core.is_error(result, "Failed")) then
    if is_timeout then result.message = ("%s: %s"):format(result.message, pending) end
    result.message = table.concat({ result.message, (cause_if_known(backend, latest)) }, "; ")
  end
  error(result, 0)
end

---@param resource kflua.Resource
---@return boolean
function rollout.is_supported(resource) return resource.group == "apps" and PENDING[resource.kind] ~= nil end

return rollout
