--- Errors that are expected.
local core = require "kflua.core"

local errors = {}

--- Calls `fn`, and gives its result, or nil if it raises NotFound. Any other error is raised again.
---@param fn function
---@param ... any
---@return any
function errors.ignore_not_found(fn, ...)
  local ok, result = pcall(fn, ...)
  if ok then return result end
  if core.cancelled() then error(core.cancelled(), 0) end
  if not core.is_error(result, "NotFound") then error(result, 0) end
  return nil
end

return errors
