--- Refusals, as error tables.
local core = require "kflua.core"

local status = {}

--- Raises what an API server would.
---@param code integer
---@param reason string
---@param message string
---@param ... any For the message.
function status.raise(code, reason, message, ...)
  error(core.kube.status_error(code, { kind = "Status", reason = reason, message = message:format(...) }))
end

return status
