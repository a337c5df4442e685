--- Label and field selectors.
local status = require "kflua.kube.status"
local tables = require "kflua.base.tables"

local selector = {}

--- Text from a table of labels. A value that is no label cannot smuggle in another requirement.
---@type kflua.Rule
function selector.text(labels)
  if type(labels) == "string" then return labels end
  if type(labels) ~= "table" or labels[1] then return nil, "expected text, or a table of labels" end
  local terms = {}
  for key, value in tables.sorted(labels) do
    terms[#terms + 1] = ("%s=%s"):format(key, value)
    if not terms[#terms]:find("^[%w./_-]+=[%w._-]*$") then return nil, ("'%s' is not a label"):format(terms[#terms]) end
  end
  return table.concat(terms, ",")
end

---@param term string
---@return string? key
---@return (fun(value?: string): boolean)? test
local function parse_term(term)
  local bang, key, rest = term:match("^%s*(!?)%s*([%w./_-]+)%s*(.-)%s*$")
  if rest == "" then
    return key, function(value) return (value == nil) == (bang == "!") end
  end
  if bang ~= "" then return nil end
  local operator, operand = rest:match("^([!=]?=)%s*([%w./:_-]*)$")
  if not operator then
    operator, operand = rest:match("^(%a+)%s*%(([%w%s;._-]*)%)$")
    if operator ~= "in" and operator ~= "notin" then return nil end
  end
  local set, wanted = {}, operator ~= "!=" and operator ~= "notin"
  for member in (operand .. ";"):gmatch("%s*(.-)%s*;") do
    set[member] = true
  end
  return key, function(value) return (set[value] or false) == wanted end
end

---@param text? string
---@param read fun(object: table, key: string): string?
---@return fun(object: table): boolean
local function compile(text, read)
  local keys, tests = {}, {}
  for term in (text or ""):gsub("%b()", function(set) return (set:gsub(",", ";")) end):gmatch("[^,]+") do
    keys[#tests + 1], tests[#tests + 1] = parse_term(term)
    if not parse_term(term) then status.raise(400, "BadRequest", "unable to parse requirement: %s", term) end
  end
  return function(object)
    for i, test in ipairs(tests) do
      if not test(read(object, keys[i])) then return false end
    end
    return true
  end
end

local function read_label(object, key) return tables.dig(object, "metadata", "labels", key) end

local function read_field(object, path)
  for key in path:gmatch("[^.]+") do
    object = tables.dig(object, key)
  end
  return tostring(object or "")
end

---@param query? { labelSelector?: string, fieldSelector?: string }
---@return fun(object: table): boolean
function selector.matcher(query)
  local labels, fields =
    compile(query and query.labelSelector, read_label), compile(query and query.fieldSelector, read_field)
  return function(object) return labels(object) and fields(object) end
end

return selector
