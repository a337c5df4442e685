--- A script's parameters. Each takes its type from its default.
local check = require "kflua.base.check"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local params = {}

---@class kflua.Param
---@field default? any
---@field type "string"|"number"|"boolean"|"list"|"table"
---@field help? string

local described = check.record {
  default = check.data,
  help = check.text,
  type = check.one_of("string", "number", "boolean", "list", "table"),
}

---@param default any
---@return string
local function type_of(default)
  if default == nil then return "string" end
  local shape = core.shape(default)
  if shape == "scalar" then return type(default) end
  if shape == "object" then return "table" end
  return "list"
end

--- A default, or `{ default, help, type }`. One with no default must be given.
---@type kflua.Rule
local function declaration(value)
  local param, problem
  if type(value) == "table" and (value.default ~= nil or value.help or value.type) then
    param, problem = described(value)
  else
    param, problem = described { default = value }
  end
  if not param then return nil, problem end
  param.type = param.type or type_of(param.default)
  return param
end

---@param declared any
---@return table<string, kflua.Param>
function params.declare(declared) return check.argument("kf.params", declared, check.map(declaration)) end

---@param text string
---@param param kflua.Param
---@return any
local function parse(text, param)
  if param.type == "string" then return text end
  if param.type == "number" then return tonumber(text) end
  if param.type == "boolean" then
    return ({ ["true"] = true, ["false"] = false, yes = true, no = false, ["1"] = true, ["0"] = false })[text]
  end
  local ok, value = pcall(core.json.decode, text)
  if ok and (type(value) == "table" or param.type == "table") then return value end
  if param.type == "table" then return nil end
  local list, element = core.list(), { type = type(tables.dig(param.default, 1) or "") }
  for word in text:gmatch("[^,]+") do
    local parsed = parse(word, element)
    if parsed == nil then return nil end
    list[#list + 1] = parsed
  end
  return list
end

local EXPECTED = {
  number = "a number",
  boolean = "true or false",
  list = "a list, as a,b or in JSON",
  table = "a JSON object",
  string = "text",
}

---@param name string
---@param value any As text, or typed already.
---@param param kflua.Param
---@return any
local function typed(name, value, param)
  local result = value
  if type(value) == "string" then result = parse(value, param) end
  if type(result) ~= (param.type == "list" and "table" or param.type) then
    error(core.error("Usage", ("--%s needs %s, not '%s'"):format(name, EXPECTED[param.type], tostring(value))))
  end
  return core.copy(result)
end

---@param declared table<string, kflua.Param>
---@param given table<string, any>
function params.check(declared, given)
  for name, value in tables.sorted(given) do
    if not declared[name] then
      error(core.error("Usage", ("the script has no parameter '%s'%s"):format(name, check.suggest(name, declared))))
    end
    typed(name, value, declared[name])
  end
end

---@param declared table<string, kflua.Param>
---@param given table<string, any>
---@return table<string, any>
function params.resolve(declared, given)
  local values = {}
  for name, param in tables.sorted(declared) do
    local value = given[name]
    if value == nil then value = param.default end
    if value == nil then error(core.error("Usage", ("the script needs --%s"):format(name))) end
    values[name] = typed(name, value, param)
  end
  return setmetatable(values, {
    __index = function(_, name)
      core.misuse(("there is no parameter '%s'%s"):format(name, check.suggest(name, declared)))
    end,
  })
end

return params
