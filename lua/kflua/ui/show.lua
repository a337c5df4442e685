--- kf.show: results on standard output.
local core = require "kflua.core"
local format = require "kflua.base.format"

--- A copy in which a number that JSON cannot hold is text.
---@param value any
---@return any
local function finite(value)
  if type(value) == "number" and (value ~= value or math.abs(value) == math.huge) then
    return core.number_text(value)
  end
  if type(value) ~= "table" then return value end
  local copy = core.shape(value) == "list" and core.list() or {}
  for key, element in pairs(value) do
    copy[key] = finite(element)
  end
  return copy
end

---@param value any
---@param describe? fun(value: any): string|any[][]
---@param output? string
return function(value, describe, output)
  if output == "json" then return io.write(core.json.encode(finite(core.copy(value)), { indent = 2 }), "\n") end
  if output == "yaml" or not describe then return io.write(core.yaml.encode(finite(core.copy(value)))) end
  local text = describe(value)
  io.write(type(text) == "table" and format.table(text) or core.printable(text --[[@as string]]))
end
