--- Runs one local Job, as the Job controller would.
local core = require "kflua.core"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local job = {}

local INDEX = "batch.kubernetes.io/job-completion-index"

---@param object table
---@param index? integer
---@return table
local function pod_for(object, index)
  local name, uid, template = object.metadata.name, object.metadata.uid, core.copy(object.spec.template)
  local metadata, indexed = template.metadata or {}, { [INDEX] = index and tostring(index) }
  metadata.name = ("%s-%s%s"):format(name:sub(1, 50), index and index .. "-" or "", core.random_hex(3))
  metadata.namespace, metadata.annotations =
    object.metadata.namespace, tables.unless_empty(tables.merge(metadata.annotations, indexed))
  metadata.labels = tables.merge(metadata.labels, indexed, {
    ["job-name"] = name,
    ["batch.kubernetes.io/job-name"] = name,
    ["batch.kubernetes.io/controller-uid"] = uid,
  })
  metadata.ownerReferences = { { apiVersion = "batch/v1", kind = "Job", name = name, uid = uid, controller = true } }
  template.spec.restartPolicy = "Never" -- a new pod stands in for a restart
  if index then
    for _, container in ipairs(template.spec.containers) do
      container.env = tables.append(container.env or {}, { { name = "JOB_COMPLETION_INDEX", value = tostring(index) } })
    end
  end
  return { apiVersion = "v1", kind = "Pod", metadata = metadata, spec = template.spec }
end

--- Writes a Job's final status into it.
---@param object table
---@param failure? { reason: string, message: string }
function job.conclude(object, failure)
  local now = core.time.format()
  local condition =
    tables.merge(failure, { type = failure and "Failed" or "Complete", status = "True", lastTransitionTime = now })
  object.status.conditions, object.status.active, object.status.completionTime = { condition }, nil, nil
  if not failure then object.status.completionTime = now end
end

---@param node kflua.Node
---@param object table
---@param counts { succeeded: integer, failed: integer }
---@param running table<kflua.LocalPod, true>
---@param fail fun(reason: string, message: string) It does not return.
local function run_pods(node, object, counts, running, fail)
  local spec = object.spec
  local width = spec.parallelism or 1
  tasks.each(spec.completions or width, width, function(i)
    local index
    if spec.completionMode == "Indexed" then index = i - 1 end
    repeat
      local exists = node.store:edit("jobs", object, function(current)
        current.status = tables.merge(current.status, counts, { active = 1 })
        current.status.startTime = current.status.startTime or core.time.format()
        for _ in pairs(running) do
          current.status.active = current.status.active + 1
        end
      end)
      if not exists then fail("Deleted", "the Job was deleted") end
      local pod = node.pods[node.create(pod_for(object, index)).metadata.uid]
      running[pod] = true
      pod.task:join()
      running[pod] = nil
      local outcome = pod.object.status.phase == "Succeeded" and "succeeded" or "failed"
      counts[outcome] = counts[outcome] + 1
      if counts.failed > (spec.backoffLimit or 6) then
        fail("BackoffLimitExceeded", "Job has reached the specified backoff limit")
      end
    until outcome == "succeeded"
  end)
end

---@param node kflua.Node
---@param object table
function job.run(node, object)
  local counts, running = { succeeded = 0, failed = 0 }, {}
  local work, failure
  -- A Job's failure is no error, which would be a fault of the node's if the Job were deleted at the same moment.
  local function fail(reason, message)
    failure = { reason = reason, message = message }
    work:cancel()
    error(core.cancelled(), 0)
  end
  work = core.spawn("child", run_pods, node, object, counts, running, fail)
  if not work:join(object.spec.activeDeadlineSeconds) then
    failure = failure or { reason = "DeadlineExceeded", message = "Job was active longer than specified deadline" }
  elseif not failure then
    tasks.unwrap(work:outcome())
  end
  work:cancel()
  for pod in pairs(running) do
    node.delete("pods", pod.object)
  end
  local ended = node.store:edit("jobs", object, function(current)
    current.status = tables.merge(current.status, counts)
    job.conclude(current, failure)
  end)
  if ended then node:expire(ended) end
end

return job
