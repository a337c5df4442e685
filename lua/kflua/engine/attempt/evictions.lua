--- A pod that is evicted for passing a storage limit, and exits with 0 on SIGTERM, ends as Succeeded with no reason.
--- Only an event tells that it did not do its work.
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local evictions = {}

--- What the lifecycle scripts make of a seeming success, if the kubelet has evicted one of its pods.
---@param attempt kflua.Attempt
---@param view kflua.View
---@return kflua.AttemptStatus?
function evictions.failure_of(attempt, view)
  local owner = attempt.context.owner
  local events = owner:watch(resources.known.events, attempt.places[1].namespace, "reason=Evicted")
  if not tasks.try(events.sync, events) then return nil end -- the right to read events is optional
  for _, seen in ipairs(view.pods) do
    local _, event = next(events:members(seen.pod.metadata.uid))
    if event and seen.status.state == "Succeeded" then
      local status = tables.merge(seen.pod.status, { phase = "Failed", reason = "Evicted", message = event.message })
      return owner.session.scripts:pod_status(tables.merge(seen.pod, { status = status }), false, attempt.facts)
    end
  end
  return nil
end

return evictions
