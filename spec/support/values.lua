--- Random JSON values, from math.random. Seed it first.
local core = require "kflua.core"

local values = {}

local TEXTS =
  { "", "a", "b", "a/b", "~", "~1", "-", "0", "1", "01", "é", "😀", "yes", "null", "1e3", " x ", "a\nb\n", "<<" }
local SCALARS = { true, false, core.null, 0, -1, 0.1, 1e300, math.maxinteger, math.mininteger, "\0\127\u{85}\u{2028}" }

local function pick(list) return list[math.random(#list)] end

function values.random(depth)
  local kind = math.random(depth > 0 and 6 or 2)
  if kind <= 2 then return pick(kind == 1 and TEXTS or SCALARS) end
  local container = kind <= 4 and core.list() or core.object()
  for i = 1, math.random(0, 4) do
    container[kind <= 4 and i or pick(TEXTS)] = values.random(depth - 1)
  end
  return container
end

--- A copy with a few changes, insertions and removals.
function values.near(value)
  if math.random(8) == 1 then return values.random(2) end
  if type(value) ~= "table" then return value end
  local is_list = core.shape(value) == "list"
  local copy = is_list and core.list() or core.object()
  for i, key in ipairs(is_list and value or core.keys(value)) do
    if math.random(8) == 1 then copy[is_list and #copy + 1 or pick(TEXTS)] = values.random(1) end
    if math.random(8) > 1 then copy[is_list and #copy + 1 or key] = values.near(value[is_list and i or key]) end
  end
  return copy
end

--- Text that differs if the values do, even as [] does from {}.
function values.text(value) return core.json.encode(value, { sorted = true }) end

return values
