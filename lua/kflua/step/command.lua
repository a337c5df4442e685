--- Fills in the placeholders of a command and its variables, so that a value never becomes shell code.
local check = require "kflua.base.check"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local command = {}

local PLACEHOLDER = "{{%s*(%l+)(%.?[^%s{}]*)%s*}}"
local SHELLS = tables.set "sh bash dash ash ksh zsh"
local FOR_ARRAYS = { index = true, item = true }

---@class kflua.Placeholders
---@field workspace? string
---@field index? integer
---@field item? any

--- The text for a placeholder, or nil for braces that are none of ours.
---@param values kflua.Placeholders
---@param name string
---@param path string Such as ".a.b".
---@return string?
local function value_of(values, name, path)
  if not (FOR_ARRAYS[name] or name == "workspace") or path ~= "" and (name ~= "item" or not path:find("^%.")) then
    return nil
  end
  local value = values[name]
  if value == nil then
    local need = name == "workspace" and "a claim on a cluster: use --workspace CLAIM"
      or values.index and "items"
      or "an array"
    core.misuse(("{{%s}} needs %s"):format(name, need))
  end
  for key in path:gmatch("[^.]+") do
    local parent = value
    value = nil
    if type(parent) == "table" then value = parent[key] == nil and parent[tonumber(key)] or parent[key] end
    if value == nil then
      core.misuse(("{{item%s}}: the item at index %d has no '%s'"):format(path, values.index, key))
    end
  end
  if type(value) == "table" or value == core.null then return core.json.encode(value, { sorted = true }) end
  return check.argument(("{{%s%s}} at index %s"):format(name, path, values.index), value, check.word)
end

--- The quote that is open at the end of a piece of shell code, if any. A substitution begins afresh.
---@param code string
---@return string?
local function open_quote(code)
  local outer, quote, at = {}, nil, 1
  while at <= #code do
    local c = code:sub(at, at)
    if quote == "'" then
      quote = c ~= "'" and quote or nil
    elseif c == "\\" then
      at = at + 1
    elseif c == '"' or c == "'" and not quote then
      quote = not quote and c or nil
    elseif c == "#" and not quote and (at == 1 or code:find("^%s", at - 1)) then
      at = code:find("\n", at, true) or #code
    elseif c == "(" and (not quote or code:sub(at - 1, at - 1) == "$") then
      outer[#outer + 1], quote = quote or "", nil
    elseif c == ")" and not quote and #outer > 0 then
      quote = table.remove(outer)
      quote = quote ~= "" and quote or nil
    end
    at = at + 1
  end
  return quote
end

--- In shell code, a value that is more than a plain word goes into a variable, and the code gets its name.
---@param code string
---@param values kflua.Placeholders
---@param env table<string, string> Gets those variables.
---@return string
local function fill_code(code, values, env)
  local count = 0
  return (
    code:gsub("()" .. PLACEHOLDER, function(at, name, path)
      local value = value_of(values, name, path)
      if not value or value:find("^[%w_./+-]+$") then return value end
      count = count + 1
      local variable, quote = "KFLUA_VALUE_" .. count, open_quote(code:sub(1, at - 1))
      env[variable] = value
      return (quote == '"' and "${%s}" or quote == "'" and [['"${%s}"']] or '"${%s}"'):format(variable)
    end)
  )
end

---@param text string
---@param values kflua.Placeholders
---@return string
local function fill(text, values)
  return (text:gsub(PLACEHOLDER, function(name, path) return value_of(values, name, path) end))
end

command.fill = fill

--- Kubernetes would turn `$$` into `$`, and expand `$(NAME)`.
---@param text string
---@return string
function command.literal(text)
  return (text:gsub("%$+%(?", function(run) return #run > 1 and run:gsub("%$", "$$") or run end))
end

--- The position of the argument that a shell will run as code.
---@param words string[]
---@return integer?
local function code_position(words)
  for i, word in ipairs(words) do
    for j = i + 1, SHELLS[word:match("[^/]*$")] and #words - 1 or 0 do
      if words[j]:find("^%-%a*c%a*$") then return j + 1 end
    end
  end
end

---@param template? string|string[]
---@param variables? table<string, string>
---@param values kflua.Placeholders
---@return string[]? arguments Like the values of `env`, they are ready for a pod spec.
---@return table<string, string> env
function command.render(template, variables, values)
  local words, env = type(template) == "string" and { "sh", "-c", template } or template, {}
  ---@cast words string[]?
  for name, value in pairs(variables or env) do
    env[name] = fill(value, values)
  end
  local code = words and code_position(words)
  local arguments = words
    and tables.map(
      words,
      function(word, i) return command.literal(i == code and fill_code(word, values, env) or fill(word, values)) end
    )
  for name, value in pairs(env) do
    env[name] = command.literal(value)
  end
  return arguments, env
end

return command
