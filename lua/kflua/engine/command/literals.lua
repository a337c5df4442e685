--- Whether a value is a literal, or stays within one, in the code of an interpreter that is no shell.
local tables = require "kflua.base.tables"

local literals = {}

---@class kflua.Language
---@field quotes string The marks that open a string.
---@field comment string The pattern of a comment.
---@field unread? string The pattern of syntax that has quoting of its own, after which nothing is certain.
---@field has_regexes? boolean
---@field expands? table<string, string> By quote, the pattern of what begins an interpolation.

local HASH = "^#[^\n]*"
local AWK = { quotes = '"', comment = HASH, has_regexes = true }
local LUA = { quotes = "'\"", comment = "^%-%-[^\n]*", unread = "^%-?%-?%[=*%[" }
local NODE =
  { quotes = "'\"`", comment = "^//[^\n]*", unread = "^/%*", has_regexes = true, expands = { ["`"] = "%${" } }
local PYTHON = { quotes = "'\"", comment = HASH }
local R = { quotes = "'\"", comment = HASH, unread = "^%f[%w][rR]['\"]" }

---@type table<string, kflua.Language>
local LANGUAGES = {
  R = R,
  Rscript = R,
  awk = AWK,
  bun = NODE,
  gawk = AWK,
  ipython = PYTHON,
  julia = { quotes = '"', comment = HASH, unread = "^'\"", expands = { ['"'] = "%$" } },
  lua = LUA,
  luajit = LUA,
  mawk = AWK,
  nawk = AWK,
  node = NODE,
  nodejs = NODE,
  perl = {
    quotes = "'\"",
    comment = HASH,
    unread = "^%f[%w_$@%%][qsmyt][qwxr]?[^%w%s_]",
    has_regexes = true,
    expands = { ['"'] = "[$@]" },
  },
  php = { quotes = "'\"", comment = HASH, unread = "^/[/*]", expands = { ['"'] = "%$" } },
  pypy = PYTHON,
  python = PYTHON,
  ruby = {
    quotes = "'\"",
    comment = HASH,
    unread = "^%%[qQwWxr]?[({[]",
    has_regexes = true,
    expands = { ['"'] = "#[{$@]" },
  },
}

--- Functions that run their string as code.
local RUNNERS = tables.set [[Popen call check_call check_output eval exec execSync execute getoutput load passthru popen
  run shell_exec system]]

--- Where a piece of code ends.
---@param code string
---@param language kflua.Language
---@return "code"|"string"|"unknown"
---@return string quote Of the string.
---@return integer start The position of that quote.
local function ending(code, language)
  local at = 1
  while at <= #code do
    local mark = code:sub(at, at)
    local is_quote = language.quotes:find(mark, 1, true) ~= nil
    if language.unread and code:find(language.unread, at) then return "unknown", "", at end
    if not is_quote and (mark == "`" or code:find("^<<[%a'\"<~-]", at)) then return "unknown", "", at end
    local comment = code:match(language.comment, at)
    if comment then
      at = at + #comment
      if at > #code then return "unknown", "", at end
    elseif is_quote or mark == "/" and language.has_regexes and not code:sub(1, at - 1):find("[%w_)%]]%s*$") then
      local start = at
      if language == PYTHON and code:sub(at, at + 2) == mark:rep(3) then mark = mark:rep(3) end
      at = at + #mark
      while at <= #code and code:sub(at, at + #mark - 1) ~= mark do
        at = at + (code:sub(at, at) == "\\" and 2 or 1)
      end
      if at == #code + 1 and is_quote then return "string", mark, start end
      if at > #code then return "unknown", "", at end
      at = at + #mark
    else
      at = at + 1
    end
  end
  return "code", "", at
end

--- Whether it is a list or an object of JSON, with nothing in its strings that any language expands.
---@param value string
---@return boolean
local function is_data(value)
  local rest = value:gsub('"[^"\\$@#%c]*"', "0"):gsub("true", "0"):gsub("false", "0"):gsub("null", "0")
  return (rest:find("^%b[]$") or rest:find("^%b{}$")) ~= nil and not rest:find("[^][{}:,%d .eE+-]")
end

--- Whether a string would interpolate the value, or has an interpolation open where the value begins.
---@param value string
---@param text string The string up to the value.
---@param opener string The pattern of what begins an interpolation.
---@return boolean
local function is_expanded(value, text, opener)
  if (text:sub(-1) .. value):find(opener) then return true end
  if not text:find(opener) then return false end
  local continues = text:find("[$@][%w_]*$") and (value:find("^[[{]") or value:find("^%->"))
  return continues ~= nil
    or text:gsub("%b{}", ""):gsub("%b()", ""):gsub("%b[]", ""):find(opener .. ".*[{([]") ~= nil
    or text:gsub("%b{}", ""):find("{") ~= nil
end

---@param value string
---@param program string
---@param before string The code up to the value.
---@return boolean
function literals.holds(value, program, before)
  if program == "sed" then
    local delimiter = before:match("^.*%f[%a][sy](%p)") or "/"
    if delimiter:find("[@%%]") and value:find(delimiter, 1, true) then return false end
    local mark = "%" .. delimiter
    local is_replacement = before:find("%f[%a]s" .. mark .. "[^\\" .. mark .. "]*" .. mark .. "[^\\" .. mark .. "]*$")
    if is_replacement and not value:find("[&\\%c]") and not value:find(delimiter, 1, true) then return true end
    return not value:find("[^%w_./+:=,@%% \x80-\xFF-]")
  end
  local language = LANGUAGES[program]
  if not language then return false end
  before = before:gsub("{{%s*%l+[^%s{}]*%s*}}", "x")
  local state, quote, start = ending(before, language)
  if state == "code" then return is_data(value) end
  if not value:find("[^%w_./+:=,@%% \x80-\xFF-]") and state == "unknown" then
    local _, quotes = before:gsub("\\.", ""):gsub("['\"]", "")
    return quotes % 2 == 1 and not value:find("[@%%]")
  end
  if state ~= "string" or value:find("[\\\n\r]") or value:find(quote:sub(1, 1), 1, true) then return false end
  local lead, text = before:sub(1, start - 1), before:sub(start + #quote)
  local callee = lead:match("([%w_]+)%s*%(%s*%a?$") or lead:match("([%w_]+)%s+$") or ""
  if RUNNERS[callee] and value:find("[^%w_./+:=,@%% \x80-\xFF-]") then return false end
  if callee:find("printf$") and value:find("%%") then return false end
  if language == PYTHON and (lead:match("%f[%w_]%a%a?$") or ""):find("[fFtT]") then
    return not value:find("[{}]") and not text:gsub("{{", ""):gsub("%b{}", ""):find("{")
  end
  local opener = language.expands and language.expands[quote]
  return not (opener and is_expanded(value, text, opener))
end

return literals
