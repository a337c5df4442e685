--- `kflua pipeline.lua`: the script, its parameters and its help.
local check = require "kflua.base.check"
local core = require "kflua.core"
local flags = require "kflua.cli.flags"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

local pipeline = {}

---@param path string
---@param declared table<string, kflua.Param>
---@return string
local function help(path, declared)
  local parser = require("argparse")("kflua " .. path)
    :help_max_width(100)
    :usage(("Usage: kflua [options] %s [parameters]"):format(path))
  parser:epilog("`kflua --help` lists kflua's own options.")
  for name, param in tables.sorted(declared) do
    local default = param.default
    local note = default == nil and "(required)"
      or ("(default: %s)"):format(type(default) == "table" and core.json.encode(default) or format.value(default))
    local option = param.type == "boolean" and parser:flag("--" .. name)
      or parser:option("--" .. name):argname(param.type:upper())
    option:description(param.help and param.help .. " " .. note or note)
  end
  return parser:get_help()
end

--- Sorts the words after the script. A name that the script declares is the script's; else it may be kflua's.
---@param path string
---@param words string[]
---@param declared table<string, kflua.Param>
---@param layer table Gets kflua's flags.
---@return table<string, string> parameters
function pipeline.sort(path, words, declared, layer)
  local given, at = {}, 1
  local function find(name)
    return name and (declared[name] and name or declared[name:gsub("-", "_")] and name:gsub("-", "_")) or nil
  end
  while words[at] do
    local word = words[at]
    local name, negated, value =
      find(word:match("^%-%-([^=]+)")), find(word:match("^%-%-no%-(.+)$")), word:match("^[^=]+=(.*)$")
    if
      name
      and not value
      and declared[name].type == "boolean"
      and words[at + 1] ~= "true"
      and words[at + 1] ~= "false"
    then
      given[name], at = "true", at + 1
    elseif name then
      given[name], at =
        value or words[at + 1] or error(core.error("Usage", word .. " needs a value")), at + (value and 1 or 2)
    elseif negated and declared[negated].type == "boolean" then
      given[negated], at = "false", at + 1
    elseif word == "--help" or word == "-h" then
      io.stdout:write(help(path, declared), "\n")
      error(core.error("Exit", "", { code = 0, detached = true }))
    else
      local known = tables.merge(flags.names())
      for param in pairs(declared) do
        known["--" .. param] = true
      end
      local flag = word:match("^%-[^=]*")
      at = flags.take(words, at, layer)
        or error(
          core.error(
            "Usage",
            flag and ("unknown option '%s'%s"):format(flag, check.suggest(flag, known))
              or ("unexpected argument '%s'"):format(word)
          )
        )
    end
  end
  return given
end

return pipeline
