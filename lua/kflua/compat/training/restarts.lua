--- What becomes of a training job's pods when they fail: restart policies, and the backoff limit.
local KEYS = require "kflua.base.labels"
local Pass = require "kflua.compat.training.pass"
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local tables = require "kflua.base.tables"

local restarts = {}

-- The CRDs leave no room for these in the status, and a pod takes its own count with it.
local COUNT, COUNTED = KEYS.restarts, KEYS.restarted_pods
local FIRST_RETRYABLE_CODE = 128

---@param pod table
---@return table[]
local function statuses_of(pod)
  return tables.append(
    tables.append({}, tables.dig(pod, "status", "initContainerStatuses")),
    tables.dig(pod, "status", "containerStatuses")
  )
end

---@param pod table
---@return integer
local function restarts_of(pod)
  local count = 0
  for _, container in ipairs(statuses_of(pod)) do
    count = count + (container.restartCount or 0)
  end
  return count
end

--- Repeats on the job what ails a pod.
---@param pass kflua.Pass
---@param pod table
function restarts.report(pass, pod)
  local name, unscheduled = pod.metadata.name, core.condition(pod, "PodScheduled", "False")
  if unscheduled then
    pass:event("Warning", unscheduled.reason or "Unschedulable", ("Pod %s: %s"):format(name, unscheduled.message))
  end
  for _, container in ipairs(statuses_of(pod)) do
    local waiting, ended = tables.dig(container, "state", "waiting"), tables.dig(container, "state", "terminated")
    if waiting and waiting.message then
      pass:event("Warning", waiting.reason, ("Pod %s: %s"):format(name, waiting.message))
    end
    if ended and container.name == frameworks.of[pass.job.kind].name then
      pass:event("Normal", "ExitedWithCode", ("Pod %s exited with code %d"):format(name, ended.exitCode))
    end
  end
end

---@param pass kflua.Pass
---@param pod table
---@param replicas kflua.Replicas
---@return string? why It cannot be restarted.
local function refusal(pass, pod, replicas)
  local main = tables.named(pod.status.containerStatuses, frameworks.of[pass.job.kind].name)
  local code = tables.dig(main, "state", "terminated", "exitCode")
  local is_own_fault = code and code < FIRST_RETRYABLE_CODE and not core.condition(pod, "DisruptionTarget")
  if replicas.restart == "Never" or replicas.restart == "ExitCode" and is_own_fault then
    local cause = code and "exit code " .. code or pod.status.reason or "no exit code"
    return ("has failed because the %s pod %s has (%s)"):format(replicas.type, pod.metadata.name, cause)
  end
end

--- Deletes the failed pods that may run again. Each is counted once, in the job's annotations, before it goes.
---@param pass kflua.Pass
---@param live { pod: table, replicas: kflua.Replicas, is_expendable?: boolean }[] Those that are not being deleted.
---@return string? failure Why the job has failed instead.
function restarts.apply(pass, live)
  local annotations = pass.job.metadata.annotations or {}
  local spent, counted = math.tointeger(tonumber(annotations[COUNT])) or 0, tables.set(annotations[COUNTED] or "")
  local in_place, failed, fresh = 0, {}, 0
  for _, each in ipairs(live) do
    local pod = each.pod
    if tables.dig(pod, "status", "phase") ~= "Failed" then
      in_place = in_place + restarts_of(pod)
    elseif not refusal(pass, pod, each.replicas) then
      failed[#failed + 1] = pod
      if not counted[pod.metadata.uid] then
        spent, fresh = spent + 1 + restarts_of(pod), fresh + 1
      end
    elseif not each.is_expendable then
      return refusal(pass, pod, each.replicas)
    end
  end
  local limit = pass.policy.backoffLimit or math.huge
  if spent > limit or in_place > 0 and spent + in_place >= limit then
    return ("has failed because it has reached its backoff limit of %d"):format(limit)
  end
  for _, pod in ipairs(failed) do
    pass:delete(pod)
    pass:set("Restarting", ("is restarting because the pod %s has failed"):format(pod.metadata.name))
  end
  if fresh == 0 then return nil end
  local uids = tables.map(failed, function(pod) return pod.metadata.uid end)
  pass.plan.annotations = { [COUNT] = tostring(spent), [COUNTED] = table.concat(uids, " ") }
  table.insert(pass.plan.counts, tables.merge(Pass.counter(pass.job, "restarted"), { value = fresh }))
end

return restarts
