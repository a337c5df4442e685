--- kf.show: results on standard output.
local core = require "kflua.core"
local format = require "kflua.base.format"

---@param value any
---@param describe? fun(value: any): string|any[][]
---@param output? string
return function(value, describe, output)
  if output == "json" then return io.write(core.json.encode(format.encodable(value), { indent = 2 }), "\n") end
  if output == "yaml" or not describe then return io.write(core.yaml.encode(format.encodable(value))) end
  local text = describe(value)
  io.write(type(text) == "table" and format.table(text) or core.printable(text --[[@as string]]))
end
