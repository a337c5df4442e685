--- Messages for the user. Where they go is the business of whoever hosts the run.
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

---@alias kflua.Level "debug"|"info"|"warn"|"error"

---@class kflua.Message
---@field level kflua.Level
---@field message string
---@field fields? table
---@field scripted? boolean It comes from kf.log, so it is shown even where kflua itself keeps quiet.

---@class kflua.Log
---@field private sink fun(message: kflua.Message)
local Log = {}
Log.__index = Log

---@param sink fun(message: kflua.Message)
---@return kflua.Log
function Log.new(sink) return setmetatable({ sink = sink }, Log) end

---@param level kflua.Level
---@param message string
---@param fields? table
---@param scripted? boolean
function Log:write(level, message, fields, scripted)
  self.sink { level = level, message = message, fields = fields, scripted = scripted }
end

--- What lua-cjson can encode, whatever it is given.
---@param value any
---@param depth integer
---@return any
local function loggable(value, depth)
  if type(value) == "table" and depth < 20 and not core.is_error(value) then
    local copy, is_list = {}, format.is_list(value)
    for key, element in pairs(value) do
      copy[is_list and key or core.valid_utf8(tostring(key))] = loggable(element, depth + 1)
    end
    return copy
  end
  local is_exact = type(value) == "number"
    and tonumber(("%.14g"):format(value))
    and (math.type(value) == "float" or math.abs(value) < 1e14)
  if is_exact or type(value) == "boolean" or value == core.null then return value end
  if type(value) == "number" then return core.number_text(value) end
  return core.valid_utf8(tostring(value))
end

local encoder

---@param message kflua.Message
---@return string
function Log.json(message)
  encoder = encoder or require("cjson").new()
  local fixed = { time = core.time.format(nil, 3), level = message.level, message = message.message }
  return encoder.encode(loggable(tables.merge(message.fields, fixed), 0))
end

local PREFIXES = { warn = "warning: ", error = "error: " }

---@param value any
---@return string
local function field_text(value)
  if type(value) == "table" then return core.json.encode(value, { sorted = true }) end
  if type(value) == "string" and value:find('[%s"]') then return core.json.encode(value) end
  return format.value(value)
end

---@param message kflua.Message
---@return string
function Log.text(message)
  local words = { (PREFIXES[message.level] or "") .. message.message }
  if message.scripted and message.fields then
    for key, value in tables.sorted(loggable(message.fields, 0)) do
      words[#words + 1] = ("%s=%s"):format(key, field_text(value))
    end
  end
  return core.printable(table.concat(words, " "))
end

return Log
