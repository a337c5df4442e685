--- Decides how a value may stand in code and still be text: as it is, through a variable, or not at all.
local interpreters = require "kflua.step.interpreters"
local tables = require "kflua.base.tables"

local quoting = {}

local PLAIN = "^[%w_./+-]+$"
local REFERENCES =
  { none = '"${%s?}"', double = "${%s?}", single = [['"${%s?}"']], ansi = [['"${%s?}"$']], comment = '"${%s?}"' }
local RESERVED = tables.set "case coproc do done elif else esac fi for function if in select then time until while"
local COMPARISONS = tables.set "-eq -ne -lt -le -gt -ge"
local DECLARATIONS = tables.set "declare typeset local readonly"
local EVALUATORS = tables.set "eval trap alias let"
local PREFIXES = tables.set "builtin command coproc -p --"
local TESTS = tables.set "test [ printf"

--- Whether a piece of code ends within a string.
---@param code string
---@return boolean
local function ends_in_string(code)
  local quote
  for mark in code:gsub("\\.", ""):gmatch("['\"]") do
    if not quote then
      quote = mark
    elseif mark == quote then
      quote = nil
    end
  end
  return quote ~= nil
end

--- Why a value cannot be put into code that kflua does not read. One that is a word in any language can.
---@param value string
---@param code kflua.Code
---@param before string The code up to the value.
---@return string?
function quoting.foreign_problem(value, code, before)
  if value:find("^[%w_./+:=,\x80-\xFF-]+$") then return nil end
  local takes_spaces = code.program == "sed" or not code.is_shell and ends_in_string(before)
  if takes_spaces and value:find("^[%w_./+:=, \x80-\xFF-]*$") then return nil end
  return ("%s would run it as code"):format(code.program)
end

--- Whether bash takes the word for arithmetic, or for a name, whose subscript is arithmetic and may run commands.
---@param place kflua.ShellPlace
---@return boolean
local function is_evaluated(place)
  local words, at = place.command.words, place.word
  local name, previous = words[1], words[at - 1]
  if place.command.is_test then return COMPARISONS[previous] or COMPARISONS[words[at + 1]] or previous == "-v" end
  if DECLARATIONS[name] then return not place.before:find("=") or words[2]:find("^%-%a*[iaAn]") ~= nil end
  if name == "read" then return not (previous or ""):find("^%-%a*[pd]$") end
  return name == "unset" or TESTS[name] and at <= 3 and previous == "-v" or false
end

--- Who runs the word as code.
---@param place kflua.ShellPlace
---@return kflua.Code?
local function runner_of_word(place)
  local words, at = place.command.words, place.word
  local start = 1
  while start < at and PREFIXES[words[start]] do
    start = start + 1
  end
  local name = words[start]
  local is_stream = place.before:find("^<%(") ~= nil
  if at > start and (EVALUATORS[name] or is_stream and (name == "." or name == "source")) then
    return { program = name, at = 1, is_shell = true }
  end
  if name:find("^%$") then -- a variable names the program, which may be any that takes code after -c
    local as_shell = table.move(words, start + 1, #words, 2, { "sh" })
    if interpreters.read(as_shell).code[at - start + 1] then return { program = "the program", at = 1 } end
  end
  local reading = interpreters.read(words)
  return reading.code[at] or is_stream and reading.scripts[at] or nil
end

---@param command kflua.ShellCommand
---@return kflua.Code?
local function runner_of_input(command)
  local name = command.words[1]
  if (name == "." or name == "source") and command.words[2] == "/dev/stdin" then
    return { program = name, at = 1, is_shell = true }
  end
  return interpreters.read(command.words).input
end

--- Follows a value for as long as the shell's own means pass it on: echo, printf, cat, pipes and substitutions.
---@param place kflua.ShellPlace
---@return kflua.Code? runner Who runs it as code.
---@return string? obstacle
local function follow(place)
  local command = place.command
  if place.obstacle then return nil, place.obstacle end
  if place.word then
    if is_evaluated(place) then return nil, "the shell would take it for arithmetic or a name" end
    local runner = runner_of_word(place)
    if runner or command.words[1] ~= "echo" and command.words[1] ~= "printf" then return runner end
  elseif place.is_input then
    local runner = runner_of_input(command)
    if runner or command.words[1] ~= "cat" then return runner end
  else
    return nil
  end
  local is_whole = true
  while command.next do
    command = command.next --[[@as kflua.ShellCommand]]
    local runner = runner_of_input(command)
    if runner then return runner end
    is_whole = is_whole and (command.words[1] == "cat" or command.words[1] == "tee")
  end
  if is_whole and command.outer then return follow(command.outer) end
end

---@class kflua.Surroundings
---@field following string The character after the placeholder.
---@field line string In a here-document, its line with the values written in as they are.

--- Whether even a plain word would be read as syntax there.
---@param value string
---@param place kflua.ShellPlace
---@param around kflua.Surroundings
---@return boolean
local function is_syntax(value, place, around)
  if place.delimiter and place.delimiter == around.line:match("^\t*(.*)$") then return true end
  if place.quote ~= "none" or place.obstacle then return false end
  return RESERVED[value] or value:find("^%d+$") ~= nil and around.following:find("[<>]") ~= nil
end

--- How a value is written at a place in shell code.
---@param value string
---@param place kflua.ShellPlace
---@param around kflua.Surroundings
---@return string? reference A format for the name of a variable that holds it. Nil if it is written as it is.
---@return string? problem
function quoting.in_shell(value, place, around)
  if place.glued == "escape" then return nil, "it would become part of the escape before it" end
  if place.glued == "dollar" or place.glued == "name" and value:find(PLAIN) and value:find("^[%w_]") then
    return nil, "it would become part of a variable's name (write \\$ for a dollar sign, and ${NAME} for a variable)"
  end
  if value:find(PLAIN) and not is_syntax(value, place, around) then return nil end
  if place.splits and place.command.words[1] ~= ":" and place.word then
    return nil, "it is in a ${...} that is not in quotes"
  end
  local runner, obstacle = follow(place)
  if runner then obstacle = quoting.foreign_problem(value, runner, place.before) end
  if obstacle then return nil, obstacle end
  return REFERENCES[place.quote]
end

return quoting
