--- Fills in the placeholders of a command and its variables, so that a value never becomes shell code.
local check = require "kflua.base.check"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local command = {}

local PLACEHOLDER = "{{%s*(%l+)(%.?[^%s{}]*)%s*}}"
local FOR_ARRAYS = { index = true, item = true }
local KNOW_ANSI_QUOTES = tables.set "bash rbash ksh mksh zsh"
local WAYS_THAT_WORK = 'Pass it in `env`, as in env = { VALUE = "%s" }, and read that variable; or make the command a '
  .. "list, with the value as an argument of its own"

--- Where the placeholders stand in each piece of shell code, since an array asks for every item.
---@type table<string, table<integer, kflua.ShellPlace>>
local known_places = setmetatable({}, { __mode = "v" })

---@class kflua.Placeholders
---@field workspace? string
---@field index? integer
---@field item? any

---@param name string
---@param path string
---@return boolean
local function is_ours(name, path)
  if path ~= "" then return name == "item" and path:find("^%.") ~= nil end
  return FOR_ARRAYS[name] or name == "workspace"
end

--- The text for a placeholder, or nil for braces that are none of ours.
---@param values kflua.Placeholders
---@param name string
---@param path string Such as ".a.b".
---@return string?
local function value_of(values, name, path)
  if not is_ours(name, path) then return nil end
  local value = values[name]
  if value == nil then
    local need = "an array"
    if name == "workspace" then
      need = "a claim on a cluster: use --workspace CLAIM"
    elseif values.index then
      need = "items"
    end
    core.misuse(("{{%s}} needs %s"):format(name, need))
  end
  for key in path:gmatch("[^.]+") do
    local parent = value
    value = nil
    if type(parent) == "table" then value = parent[key] end
    if type(parent) == "table" and value == nil then value = parent[tonumber(key)] end
    if value == nil then
      core.misuse(("{{item%s}}: the item at index %d has no '%s'"):format(path, values.index, key))
    end
  end
  if type(value) == "table" or value == core.null then return core.json.encode(value, { sorted = true }) end
  return check.argument(("{{%s%s}} at index %s"):format(name, path, values.index), value, check.word)
end

---@param text string
---@param values kflua.Placeholders
---@return string
local function fill(text, values)
  return (text:gsub(PLACEHOLDER, function(name, path) return value_of(values, name, path) end))
end

command.fill = fill

---@param placeholder string
---@param values kflua.Placeholders
---@param problem string
local function refuse(placeholder, values, problem)
  local which = placeholder
  if values.index then which = ("%s at index %d"):format(placeholder, values.index) end
  core.misuse(
    ("%s cannot be kept as text in the command: %s. %s"):format(which, problem, WAYS_THAT_WORK:format(placeholder))
  )
end

---@param code string
---@param shell string
---@return table<integer, kflua.ShellPlace>
local function places_in(code, shell)
  local key = shell .. " " .. code
  local places = known_places[key]
  if places then return places end
  local ends = {}
  for at, name, path, after in code:gmatch("()" .. PLACEHOLDER .. "()") do
    if is_ours(name, path) then ends[at] = after end
  end
  places = require("kflua.engine.command.shell_syntax").places(code, ends, KNOW_ANSI_QUOTES[shell] == true)
  known_places[key] = places
  return places
end

--- In shell code, a value that is more than a plain word goes into a variable, and the code gets its name.
---@param code string
---@param shell string
---@param values kflua.Placeholders
---@param env table<string, string> Gets those variables.
---@return string
---@return string[] names Of those variables.
local function fill_shell_code(code, shell, values, env)
  local names, count = {}, 0
  local filled = code:gsub("()" .. PLACEHOLDER .. "()", function(at, name, path, after)
    local value = value_of(values, name, path)
    if not value then return nil end
    local place = places_in(code, shell)[at]
    if not place then return value end -- it ends a here-document, and has been judged where that began
    local around = { following = code:sub(after, after), line = "" }
    if place.delimiter then
      around.line = fill(code:sub(1, at - 1):match("^.*\n(.*)$") .. code:match("^[^\n]*", at), values)
    end
    local reference, problem = require("kflua.engine.command.quoting").in_shell(value, place, around)
    if problem then refuse(code:sub(at, after - 1), values, problem) end
    if not reference then return value end
    repeat
      count = count + 1
    until not env["KFLUA_VALUE_" .. count]
    table.insert(names, "KFLUA_VALUE_" .. count)
    env[names[#names]] = value
    return reference:format(names[#names])
  end)
  return filled, names
end

--- Code in any other language takes only values that cannot change its meaning.
---@param text string
---@param code kflua.Code
---@param values kflua.Placeholders
local function check_foreign_code(text, code, values)
  for at, name, path, after in text:gmatch("()" .. PLACEHOLDER .. "()") do
    ---@cast at -string, +integer
    local value = value_of(values, name, path)
    local problem = value and require("kflua.engine.command.quoting").foreign_problem(value, code, text:sub(1, at - 1))
    if problem then refuse(text:sub(at, after - 1), values, problem) end
  end
end

--- Kubernetes would turn `$$` into `$`, expand `$(NAME)`, and garble a character beyond ASCII after a `$`.
---@param text string
---@return string
function command.literal(text)
  return (text:gsub("%$+[(\x80-\xFF]?", function(run) return #run > 1 and run:gsub("%$", "$$") or run end))
end

---@param words string[]
---@param values kflua.Placeholders
---@param env table<string, string> Gets the variables that shell code needs.
---@return string[]
local function fill_words(words, values, env)
  if not table.concat(words, " "):find("{{", 1, true) then return words end
  local interpreters = require "kflua.engine.command.interpreters"
  local filled = tables.map(words, function(word) return fill(word, values) end)
  -- A plain value may name the program. No other has a say in which word is code.
  local shown = tables.map(filled, function(word, i)
    if word:find("^[%w_./+-]+$") then return word end
    return words[i]
  end)
  local codes = interpreters.read(shown).code
  for i, word in ipairs(words) do
    local code = codes[i]
    if code and code.is_posix and not codes[code.at] then
      local text, names = fill_shell_code(word, code.program, values, env)
      if interpreters.loses_environment(filled, code.at) then
        for _, name in ipairs(names) do
          text = ("%s='%s'; %s"):format(name, env[name]:gsub("'", [['\'']]), text)
        end
      end
      filled[i] = text
    elseif code then
      check_foreign_code(word, codes[code.at] or code, values)
    end
  end
  return filled
end

---@param template? string|string[]
---@param variables? table<string, string>
---@param values kflua.Placeholders
---@return string[]? arguments Like the values of `env`, they are ready for a pod spec.
---@return table<string, string> env
function command.render(template, variables, values)
  local words, env = template, {}
  if type(template) == "string" then words = { "sh", "-c", template } end
  ---@cast words string[]?
  for name, value in pairs(variables or env) do
    env[name] = fill(value, values)
  end
  local arguments = words and tables.map(fill_words(words, values, env), command.literal)
  for name, value in pairs(env) do
    env[name] = command.literal(value)
  end
  return arguments, env
end

return command
