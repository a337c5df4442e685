--- What becomes of a training job's pods when they fail: restart policies, and the backoff limit.
local KEYS = require "kflua.base.labels"
local Pass = require "kflua.compat.training.pass"
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local phase = require "kflua.base.phase"
local tables = require "kflua.base.tables"

local restarts = {}

-- These are annotations of the job: its CRD has no such field in the status, and a deleted pod's count is lost.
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

--- Gives the job an event for each trouble of a pod.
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
---@return string? why Nil if it may be restarted.
local function why_not_restarted(pass, pod, replicas)
  local main = tables.named(pod.status.containerStatuses, frameworks.of[pass.job.kind].name)
  local code = tables.dig(main, "state", "terminated", "exitCode")
  local is_own_fault = code and code < FIRST_RETRYABLE_CODE and not core.condition(pod, "DisruptionTarget")
  if replicas.restart == "Never" or replicas.restart == "ExitCode" and is_own_fault then
    local cause = pod.status.reason or "no exit code"
    if code then cause = "exit code " .. code end
    return ("has failed because the %s pod %s has (%s)"):format(replicas.type, pod.metadata.name, cause)
  end
end

--- Deletes the failed pods that may run again. Each is counted once, in the job's annotations, before it goes.
---@param pass kflua.Pass
---@param live { pod: table, replicas: kflua.Replicas, is_expendable?: boolean }[] Those that are not being deleted.
---@return string? failure Why the job has failed instead.
function restarts.apply(pass, live)
  local annotations = pass.job.metadata.annotations or {}
  local restarted, counted = math.tointeger(tonumber(annotations[COUNT])) or 0, tables.set(annotations[COUNTED] or "")
  local in_place, failed, newly_failed = 0, {}, 0
  for _, each in ipairs(live) do
    local pod = each.pod
    if phase.of(pod) ~= "Failed" then
      in_place = in_place + restarts_of(pod)
    elseif not why_not_restarted(pass, pod, each.replicas) then
      failed[#failed + 1] = pod
      if not counted[pod.metadata.uid] then
        restarted, newly_failed = restarted + 1 + restarts_of(pod), newly_failed + 1
      end
    elseif not each.is_expendable then
      return why_not_restarted(pass, pod, each.replicas)
    end
  end
  local limit = pass.policy.backoffLimit or math.huge
  if restarted > limit or in_place > 0 and restarted + in_place >= limit then
    return ("has failed because it has reached its backoff limit of %d"):format(limit)
  end
  for _, pod in ipairs(failed) do
    pass:delete(pod)
    pass:set("Restarting", ("is restarting because the pod %s has failed"):format(pod.metadata.name))
  end
  if newly_failed == 0 then return nil end
  local uids = tables.map(failed, function(pod) return pod.metadata.uid end)
  pass.plan.annotations = { [COUNT] = tostring(restarted), [COUNTED] = table.concat(uids, " ") }
  table.insert(pass.plan.counts, tables.merge(Pass.counter(pass.job, "restarted"), { value = newly_failed }))
end

return restarts
