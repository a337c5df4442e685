--- How a run ended, as an exit status and a message without kflua's own frames.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local STATUSES = { Usage = 2, Invalid = 2, UnknownKind = 2, Denied = 3 }
local NEEDS_NO_PLACE = tables.set "Usage Denied Cancelled LeaseLost Exit"

---@param ok boolean
---@param err any
---@return integer status
---@return string? message
return function(ok, err)
  if ok then return 0 end
  local is_ours = core.is_error(err)
  if is_ours and err.kind == "Exit" then return err.code, err.code ~= 0 and err.message ~= "" and err.message or nil end
  if is_ours and err.interrupted then return 130, err.message end
  local message = tostring(err)
  if type(err) == "table" and message:find("^table: ") then message = select(2, pcall(core.json.encode, err)) .. "" end
  local frames = not (is_ours and (NEEDS_NO_PLACE[err.kind] or err.step)) and core.trace(err) or {}
  -- Lua cuts a long path short, and blames a line of ours for a bad argument.
  local place = frames[1] and frames[1]:match("^(.-:%d+)")
  if place and (message:find("^%[kflua%] ") or message:find("^%.%.%.")) then
    message = message:gsub("^.-:%d+: ", "", 1)
  end
  if place and not message:find("^[^\n]-:%d+: ") then message = ("%s: %s"):format(place, message) end
  for i = 2, #frames do
    message = ("%s\n  from %s"):format(message, frames[i])
  end
  return is_ours and STATUSES[err.kind] or 1, message
end
