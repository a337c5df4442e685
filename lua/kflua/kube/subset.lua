--- Whether a live object says all that a manifest does, allowing for what a server adds and rewrites.
local core = require "kflua.core"

local subset = {}

local QUANTITY_MAPS = {
  requests = true,
  limits = true,
  hard = true,
  capacity = true,
  overhead = true,
  max = true,
  min = true,
  default = true,
  defaultRequest = true,
}

---@param a any
---@param b any
---@return boolean
local function same_quantity(a, b)
  local ok_a, amount_a = pcall(core.quantity, a)
  local ok_b, amount_b = pcall(core.quantity, b)
  return ok_a and ok_b and amount_a == amount_b
end

--- A server leaves out a field whose value is empty.
---@param value any
---@return boolean
local function is_empty(value)
  return value == core.null
    or value == false
    or value == 0
    or value == ""
    or type(value) == "table" and next(value) == nil
end

--- Whether the two are the same scalar, as the field `key` of the field `parent`.
---@param wanted any
---@param live any
---@param key any
---@param parent any
---@return boolean
function subset.same(wanted, live, key, parent)
  if live == nil or live == core.null then return wanted == core.null or is_empty(wanted) and parent ~= "data" end
  return wanted == live or (QUANTITY_MAPS[parent] or key == "sizeLimit") and same_quantity(wanted, live) or false
end

--- A live list of objects may have more in it, as admission adds volumes and tolerations.
---@param wanted any
---@param live any
---@param key? any
---@param parent? any
---@return boolean
function subset.holds(wanted, live, key, parent)
  if type(wanted) ~= "table" or type(live) ~= "table" then return subset.same(wanted, live, key, parent) end
  local position = 0
  for field, value in pairs(wanted) do
    if type(field) == "string" and not subset.holds(value, live[field], field, key) then return false end
  end
  if #wanted > 0 and type(wanted[1]) ~= "table" then return core.equal(wanted, live) end
  for _, element in ipairs(wanted) do
    repeat
      position = position + 1
      if position > #live then return false end
    until subset.holds(element, live[position], key, parent)
  end
  return true
end

return subset
