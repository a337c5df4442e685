--- Refusals, as error tables.
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

local status = {}

local REASONS = {
  [400] = "BadRequest",
  [401] = "Unauthorized",
  [403] = "Forbidden",
  [404] = "NotFound",
  [405] = "MethodNotAllowed",
  [409] = "Conflict",
  [410] = "Expired",
  [413] = "RequestEntityTooLarge",
  [422] = "Invalid",
  [429] = "TooManyRequests",
  [503] = "ServiceUnavailable",
}

--- The server quotes a whole object that it cannot read, and with it the values of a Secret or of `env`.
---@param message string
---@return string
local function without_objects(message)
  message =
    message:gsub('(Invalid value: )"{.*}"', "%1(the object)"):gsub('(Invalid value: )"map%[.*%]"', "%1(the object)")
  message = message:gsub("(Invalid value: )[%w.]*%b{}", "%1(the object)")
  return format.clip(message:gsub("\n  core%.PodSpec{.*", ""):gsub("\n@@ .*", ""), 4000)
end

---@param code integer
---@param body any A Status, or text.
---@return kflua.Error
function status.error(code, body)
  local is_status = tables.dig(body, "kind") == "Status"
  local reason, message = tables.dig(body, "reason"), tables.dig(body, "message")
  if not is_status or type(message) ~= "string" then
    message = ("HTTP %d %s"):format(code, type(body) == "string" and format.clip(body, 200):match("^%s*(.-)%s*$") or "")
  end
  local kind = code ~= 410 and type(reason) == "string" and reason ~= "" and reason or REASONS[code] or "ServerError"
  local fields = { status = code, details = tables.dig(body, "details"), from_server = is_status }
  return core.error(kind, without_objects(message), fields)
end

--- Raises what an API server would.
---@param code integer
---@param reason string
---@param message string
---@param ... any For the message.
function status.raise(code, reason, message, ...)
  error(status.error(code, { kind = "Status", reason = reason, message = message:format(...) }))
end

return status
