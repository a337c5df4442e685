--- Decides how a value may stand in code and still be text: as it is, through a variable, or not at all.
local interpreters = require "kflua.engine.command.interpreters"
local literals = require "kflua.engine.command.literals"
local shell_syntax = require "kflua.engine.command.shell_syntax"
local tables = require "kflua.base.tables"

local quoting = {}

local PLAIN = "^[%w_./+-]+$"
local REFERENCES =
  { none = '"${%s?}"', double = "${%s?}", single = [['"${%s?}"']], ansi = [['"${%s?}"$']], comment = '"${%s?}"' }
local INERT = "^/[%w_./+@\x80-\xFF-]+$" -- a path that no shell reads as anything else
local MARK = "{{item}}"
local RESERVED = tables.set "case coproc do done elif else esac fi for function if in select then time until while"
local COMPARISONS = tables.set "-eq -ne -lt -le -gt -ge"
local DECLARATIONS = tables.set "declare typeset local readonly"
local EVALUATORS = tables.set "eval trap alias let"
local PREFIXES = tables.set "builtin command coproc -p --"
local TESTS = tables.set "test [ printf"

--- Where the placeholder that begins at `at` stands in code for an inner shell.
---@param code string
---@param at integer
---@return kflua.ShellPlace?
local function inner_place(code, at)
  local after = code:match("^{{.-}}()", at)
  return shell_syntax.places(code, { [at] = after }, false)[at]
end

--- Why a value cannot be put into code that kflua does not read. One that is a word in any language can.
---@param value string
---@param code kflua.Code
---@param before string The code up to the value.
---@return string?
function quoting.foreign_problem(value, code, before)
  if value:find("^[%w_./+:=,\x80-\xFF-]+$") then return nil end
  if code.is_shell or code.program == "the program" then
    if value:find("^[%w_./+:=,@%%\x80-\xFF-]+$") then return nil end
    local inner = code.is_shell and inner_place(before .. MARK, #before + 1)
    if inner and (inner.quote == "single" or inner.quote == "double") and not value:find("['\"\\$`!%c]") then
      local is_text = not select(2, quoting.in_shell(value, inner, { following = "", line = value }))
      if is_text and not quoting.is_run(inner) then return nil end
    end
  elseif literals.holds(value, code.program, before) then
    return nil
  end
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
  local found = interpreters.read(words)
  if found.code[at] then return found.code[at] end
  if is_stream then return found.scripts[at] end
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

--- Whether the word or the input that a place is in is itself run as code.
---@param place kflua.ShellPlace
---@return kflua.Code?
local function runner_of(place)
  if place.word then return runner_of_word(place) end
  if place.is_input then return runner_of_input(place.command) end
end

---@alias kflua.Visit fun(runner: kflua.Code, before: string)

local follow

--- Follows a value to the commands of the same script that run the file which holds it.
---@param file string
---@param script kflua.ShellScript
---@param before string
---@param visit kflua.Visit
---@param seen table
local function follow_file(file, script, before, visit, seen)
  if seen[file] or file:find("^/dev/") then return end
  seen[file] = true
  for _, command in ipairs(script.commands) do
    local name, is_read = command.words[1], command.input == file
    for at, source in ipairs(command.sources) do
      if source == file then
        local runner = interpreters.read(command.words).scripts[at]
        if at == 1 and name:find("[/$]") or at == 2 and (name == "." or name == "source") then
          local program = interpreters.name(before:match("^#![^\n]-(%S+)\n") or "sh")
          runner = interpreters.read({ program }).input or { program = "sh", at = 1, is_shell = true }
        end
        if runner then visit(runner, before) end
        is_read = is_read or name == "cat"
      end
    end
    if is_read then follow({ quote = "none", command = command, is_input = true, before = before }, visit, seen) end
  end
end

--- Follows a value for as long as the shell's own means pass it on: echo, printf, cat, pipes, substitutions,
--- variables and files.
---@param place kflua.ShellPlace
---@param visit kflua.Visit Is told of each program that runs it as code.
---@param seen table The variables and files that have been followed.
---@return string? obstacle
function follow(place, visit, seen)
  local command, before = place.command, place.before or ""
  if place.obstacle then return place.obstacle end
  if place.word and is_evaluated(place) then return "the shell would take it for arithmetic or a name" end
  local uses = command.script.uses[place.variable]
  if uses and not seen[uses] then
    seen[uses] = true
    for _, use in ipairs(uses) do
      follow(tables.merge(use, { before = use.before .. before:gsub("^[^=]*=", "") }), visit, seen)
    end
  end
  local runner, name = runner_of(place), command.words[1]
  if runner then return visit(runner, before) end
  local is_printed = place.word and (name == "echo" or name == "printf")
  if not (is_printed or place.is_input and (name == "cat" or name == "tee")) then return nil end
  local is_whole = true
  while true do
    if is_whole and command.output then follow_file(command.output, command.script, before, visit, seen) end
    for at = 2, command.words[1] == "tee" and #command.words or 0 do
      follow_file(command.sources[at], command.script, before, visit, seen)
    end
    if not command.next then break end
    command = command.next --[[@as kflua.ShellCommand]]
    runner = runner_of_input(command)
    if runner then return visit(runner, before) end
    is_whole = is_whole and (command.words[1] == "cat" or command.words[1] == "tee")
  end
  local outer = command.outer
  if not (is_whole and outer) then return nil end
  return follow(tables.merge(outer, { before = outer.before:gsub("%$$", "") .. before }), visit, seen)
end

--- Whether any program runs what stands at a place as code.
---@param place kflua.ShellPlace
---@return boolean
function quoting.is_run(place)
  local is_run, unhindered = false, tables.merge(place)
  unhindered.obstacle = nil
  follow(unhindered, function() is_run = true end, {})
  return is_run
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

--- A reference that an inner shell expands, if one that sees the same variables runs the code that a place is in.
---@param value string
---@param place kflua.ShellPlace
---@param around kflua.Surroundings
---@return string? reference
---@return string? problem
local function inner_reference(value, place, around)
  local runner, words = runner_of(place), place.command.words
  local code = place.document or words[place.word]
  if not (runner and code) or place.in_backticks or place.quote == "ansi" or code:find("^<%(") then return nil end
  local is_own_shell = runner.program == "trap" or runner.program == "eval" and #words == 2
  if not (is_own_shell or runner.is_posix or runner.program == "ssh") then return nil end
  local inner = inner_place(code, #place.before + 1)
  if not inner then return nil end
  local reference, problem = quoting.in_shell(value, inner, around)
  if not reference then return nil, problem end
  if runner.program == "ssh" or words[1] == "xargs" or words[1] == "parallel" then return nil end
  if interpreters.loses_environment(words, runner.at) then return nil end
  if place.document then return reference end
  if place.quote == "double" then return (reference:gsub('[$"\\]', "\\%0")) end
  reference = reference:gsub("'", [['\'']])
  return place.quote == "single" and reference or "'" .. reference .. "'"
end

--- Why a value cannot be written as it is into a quoted here-document.
---@param value string
---@param place kflua.ShellPlace
---@param around kflua.Surroundings
---@return string?
local function document_problem(value, place, around)
  for line in around.line:gmatch("\t*([^\n]*)") do
    if line == place.delimiter then return "it would end the here-document" end
  end
  if ("\n" .. value):find("\n\t") then return "a here-document may lose its leading tabs" end
  if place.in_backticks and value:find("[`\\]") then return "it is in a here-document within backticks" end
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
  if (place.obstacle or place.splits) and value:find(INERT) and not quoting.is_run(place) then return nil end
  if place.splits and place.command.words[1] ~= ":" and place.word then
    return nil, "it is in a ${...} that is not in quotes"
  end
  local problem
  local obstacle = follow(
    place,
    function(runner, before) problem = problem or quoting.foreign_problem(value, runner, before) end,
    {}
  )
  if obstacle then return nil, obstacle end
  local reference, inner_problem = inner_reference(value, place, around)
  if inner_problem then return nil, inner_problem end
  if problem and reference then return reference end
  if problem then return nil, problem end
  if place.document then return nil, document_problem(value, place, around) end
  return REFERENCES[place.quote]
end

return quoting
