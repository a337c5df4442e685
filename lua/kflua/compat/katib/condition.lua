--- A trial's success and failure conditions: the part of GJSON's path syntax that they are written in.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local condition = {}

---@alias kflua.katib.Stage fun(value: any): any

local WILDCARDS = { ["*"] = ".*", ["?"] = "." }

---@param pattern string With * and ?.
---@return string
local function from_wildcards(pattern)
  return "^" .. pattern:gsub("%p", function(c) return WILDCARDS[c] or ("%" .. c) end) .. "$"
end

---@type table<string, fun(a: any, b: any): boolean>
local COMPARISONS = {
  ["=="] = function(a, b) return a == b end,
  ["="] = function(a, b) return a == b end,
  ["!="] = function(a, b) return a ~= b end,
  ["<"] = function(a, b) return a < b end,
  ["<="] = function(a, b) return a <= b end,
  [">"] = function(a, b) return a > b end,
  [">="] = function(a, b) return a >= b end,
  ["%"] = function(a, b) return tostring(a):find(from_wildcards(tostring(b))) ~= nil end,
  ["!%"] = function(a, b) return tostring(a):find(from_wildcards(tostring(b))) == nil end,
}

---@param piece string
local function refuse(piece) error(core.error("Invalid", ("'%s' is not supported in a condition"):format(piece))) end

--- Cuts a path at each dot or bar that is outside quotes and brackets.
---@param path string
---@return { text: string, is_piped: boolean }[]
local function split(path)
  local parts, start, depth, is_quoted, at = {}, 1, 0, false, 1
  while at <= #path + 1 do
    local c = path:sub(at, at)
    if c == "\\" then
      at = at + 1
    elseif c == '"' then
      is_quoted = not is_quoted
    elseif not is_quoted and (c == "(" or c == "[") then
      depth = depth + 1
    elseif not is_quoted and (c == ")" or c == "]") then
      depth = depth - 1
    elseif not is_quoted and depth == 0 and not c:find("[^.|]") then
      parts[#parts + 1] = { text = path:sub(start, at - 1), is_piped = path:sub(start - 1, start - 1) == "|" }
      start = at + 1
    end
    at = at + 1
  end
  if start <= #path + 1 then refuse(path:sub(start)) end
  return parts
end

local compile

--- What stands within #( ): a path, and perhaps a comparison.
---@param query string
---@return fun(element: any): boolean
local function compile_query(query)
  local path, operator, literal = query:match("^%s*([^=!<>%%%s]*)%s*([=!<>%%]*)%s*(.-)%s*$")
  local get, compare = tables.dig, COMPARISONS[operator]
  if path ~= "" then get = compile(path) end
  if operator == "" and literal == "" then
    return function(element) return get(element) ~= nil end
  end
  local is_json, decoded = pcall(core.json.decode, literal)
  if not compare or not is_json and not literal:find("^[%w_.-]+$") then refuse(query) end
  local text = literal
  if is_json and type(decoded) == "string" then text = decoded end
  return function(element)
    local value = get(element)
    if type(value) == "number" then return tonumber(text) ~= nil and compare(value, tonumber(text)) end
    return value ~= nil and type(value) ~= "table" and compare(tostring(value), text)
  end
end

---@param text string
---@return kflua.katib.Stage
---@return boolean? fans_out What follows after a dot applies to each element of its result.
local function compile_part(text)
  if text == "@this" then return tables.dig end
  if text == "[@this]" then
    return function(value) return core.list { value } end
  end
  local query, all = text:match("^#%((.*)%)(#?)$")
  if query then
    local matches = compile_query(query)
    local function select_from(list)
      if core.shape(list) ~= "list" then return nil end
      local found = tables.filter(list, function(element) return element and matches(element) end)
      if all == "#" then return found end
      return found[1]
    end
    return select_from, all == "#"
  end
  if text == "" or text:gsub("\\.", ""):find('[#@*?()[%]{}!="%s]') then refuse(text) end
  local key = text:gsub("\\(.)", "%1")
  return function(value)
    if core.shape(value) == "list" then return tables.dig(value, (tonumber(key) or -1) + 1) end
    return tables.dig(value, key)
  end
end

---@param path string
---@return kflua.katib.Stage
function compile(path)
  local stages, is_fanned = {}, false
  for i, part in ipairs(split(path)) do
    local stage, fans_out = compile_part(part.text)
    is_fanned = is_fanned and not part.is_piped
    stages[i] = stage
    if is_fanned then
      stages[i] = function(list)
        return tables.map(list, function(each) return stage(each) end)
      end
    end
    is_fanned = is_fanned or fans_out == true
  end
  return function(value)
    for _, stage in ipairs(stages) do
      if value == nil then return nil end
      value = stage(value)
    end
    return value
  end
end

--- A condition holds if its path leads to an object, or to a list that is not empty. Raises Invalid for a bad path.
---@param path string
---@return fun(object: table): table? Gives that object, or the list's first element.
function condition.compile(path)
  local get = compile(path)
  return function(object)
    local found = get(object)
    if core.shape(found) == "list" then
      found = found[1]
      if found ~= nil and type(found) ~= "table" then return {} end
    end
    if type(found) == "table" then return found end
    return nil
  end
end

---@param value any
---@return string?
local function text_of(value)
  if type(value) == "string" and value ~= "" then return value end
  return nil
end

--- How a trial's run object has ended, if it has. Failure is tested first.
---@param rules { successCondition: string, failureCondition: string }
---@param object table
---@return kflua.Status?
function condition.outcome(rules, object)
  local state, found = "Failed", condition.compile(rules.failureCondition)(object)
  if not found then
    state, found = "Succeeded", condition.compile(rules.successCondition)(object)
  end
  return found and { state = state, reason = text_of(found.reason), message = text_of(found.message) }
end

return condition
