--- kf.float, kf.int and kf.choice: the dimensions of a search.
local check = require "kflua.base.check"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local space = {}

local MAX_DIMENSIONS, MAX_WHOLE = 256, 1 << 40

---@class kflua.Dimension
---@field min number
---@field max number
---@field step? number
---@field log? boolean
---@field normal? boolean Random draws favour the middle.
---@field is_whole? boolean
---@field choices? any[] With these, the numbers are positions.
local Dimension = { __name = "kflua.Dimension" }

local SCALE =
  { log = check.boolean, normal = check.boolean, step = check.number, scale = check.one_of("log", "linear") }

---@param call string
---@param min any
---@param max any
---@param scale any
---@param step any
---@param rule kflua.Rule
---@return kflua.Dimension
local function range(call, min, max, scale, step, rule)
  local given = { scale = scale, step = step }
  if type(scale) == "table" then
    given = scale
  elseif type(scale) == "number" then
    given = { step = scale }
  end
  local options = check.options(call, given, SCALE)
  local dimension = {
    min = check.argument(call .. ": min", min, rule),
    max = check.argument(call .. ": max", max, rule),
    step = options.step and check.argument(call .. ": step", options.step, rule),
    log = options.log or options.scale == "log" or nil,
    normal = options.normal or nil,
  }
  if min > max then core.misuse(("%s: min (%s) is above max (%s)"):format(call, min, max)) end
  if dimension.log and min <= 0 then core.misuse(call .. ": a log scale needs a min above 0") end
  if (dimension.step or 1) <= 0 then core.misuse(call .. ": the step must be above 0") end
  return setmetatable(dimension, Dimension)
end

---@param min number
---@param max number
---@param scale? "log"|{ log?: boolean, step?: number }
---@param step? number
---@return kflua.Dimension
function space.float(min, max, scale, step) return range("kf.float", min, max, scale, step, check.number) end

local whole = check.rule(
  "a whole number of up to 12 digits",
  function(value) return type(value) == "number" and math.tointeger(value) and math.abs(value + 0.0) < MAX_WHOLE end
)

---@param min integer
---@param max integer
---@param scale? "log"|{ log?: boolean, step?: integer }
---@param step? integer
---@return kflua.Dimension
function space.int(min, max, scale, step)
  local dimension = range("kf.int", min, max, scale, step, whole)
  dimension.is_whole, dimension.step = true, dimension.step or 1
  return dimension
end

---@param ... any The choices, or one list of them.
---@return kflua.Dimension
function space.choice(...)
  local given, choices, seen = { ... }, core.list(), {}
  if select("#", ...) == 1 and type(given[1]) == "table" then given = given[1] end
  for _, choice in ipairs(check.argument("kf.choice", given, check.list(check.data))) do
    local key = tables.digest(choice)
    if not seen[key] then
      choices[#choices + 1], seen[key] = choice, true
    end
  end
  if #choices == 0 then core.misuse("kf.choice needs at least one choice") end
  return setmetatable({ min = 1, max = #choices, step = 1, choices = choices }, Dimension)
end

local dimensions =
  check.map(check.rule("kf.float, kf.int or kf.choice", function(value) return getmetatable(value) == Dimension end))

---@type kflua.Rule
function space.rule(value)
  local checked, problem = dimensions(value)
  local count = checked and #core.keys(checked)
  if count == 0 or count and count > MAX_DIMENSIONS then
    return nil, ("it needs from 1 to %d dimensions"):format(MAX_DIMENSIONS)
  end
  return checked, problem
end

---@param dimension kflua.Dimension
---@param number number From a sampler.
---@return any
function space.to_param(dimension, number)
  if dimension.choices then return core.copy(dimension.choices[number]) end
  if dimension.is_whole then return math.tointeger(number) end
  if not dimension.step then return number end
  if math.abs(number) < dimension.step * 1e-9 then number = 0 end
  local rounded = tonumber(("%.14g"):format(number)) + 0.0 -- 0.3, and not 0.30000000000000004
  return math.min(math.max(rounded, dimension.min), dimension.max)
end

---@param dimension kflua.Dimension
---@param param any
---@return number? number Nil if it is outside the dimension.
function space.to_number(dimension, param)
  for position, choice in ipairs(dimension.choices or {}) do
    if core.equal(choice, param) then return position end
  end
  if dimension.choices or type(param) ~= "number" then return nil end
  if param >= dimension.min and param <= dimension.max then return param end
  return nil
end

return space
