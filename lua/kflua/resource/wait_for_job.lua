--- Waits until a job has ended. Raises "Failed" if it has failed, and "NotFound" if it is deleted.
local core = require "kflua.core"
local phase = require "kflua.base.phase"

---@param client kflua.Client
---@param job table
---@param kind kflua.KindScript
---@param timeout? number
---@return table job
return function(client, job, kind, timeout)
  local name, status = job.metadata.name, nil
  local function has_ended(live)
    status = kind.state(live)
    return phase.is_terminal(status.state)
  end
  local ended = client:wait(job, name, { test = has_ended, uid = job.metadata.uid, timeout = timeout }) --[[@as table]]
  ---@cast status kflua.Status
  if status.state == "Succeeded" then return ended end
  local message = ("%s %s has failed"):format(job.kind, name)
  if status.message then message = ("%s: %s"):format(message, status.message) end
  error(core.error("Failed", message, { object = ended, reason = status.reason }))
end
