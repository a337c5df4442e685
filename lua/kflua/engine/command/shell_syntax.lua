--- Reads POSIX shell code, and bash's additions, far enough to say where each placeholder stands in it.
local tables = require "kflua.base.tables"

local syntax = {}

--- After these a command begins.
local KEYWORDS = tables.set "! { do elif else if then time until while"
local OPENERS = tables.set "{ case for if select until while"
local DECLARATIONS = tables.set "declare export local readonly typeset"
local CLOSERS = tables.set "} done esac fi"

--- What a piece of code has as a whole.
---@class kflua.ShellScript
---@field commands kflua.ShellCommand[]
---@field uses table<string, kflua.ShellPlace[]> Where each variable is expanded.

--- A simple command.
---@class kflua.ShellCommand
---@field words string[] Without their quotes, and with `$` for each expansion. Assignments before it are left out.
---@field sources string[] The same words with their expansions spelled out, to tell whether two name one file.
---@field output? string The file that it writes to, spelled likewise.
---@field input? string The file that it reads.
---@field script kflua.ShellScript
---@field next? kflua.ShellCommand What its output is piped to.
---@field outer? kflua.ShellPlace Where its output is substituted.
---@field is_test? boolean It is within [[ ]].

--- Where a placeholder stands.
---@class kflua.ShellPlace
---@field quote "none"|"single"|"double"|"ansi"|"comment"
---@field command kflua.ShellCommand
---@field word? integer Which of the command's words it is in.
---@field before? string The word or the here-document up to it, without quotes.
---@field is_input? boolean It is in a here-document or a here-string.
---@field delimiter? string Of the here-document that it is in.
---@field document? string The text of that here-document, if it is quoted.
---@field variable? string The variable that it is assigned to.
---@field in_backticks? boolean
---@field splits? boolean The shell splits the expansion that it is in.
---@field glued? "dollar"|"name"|"escape" What it would become a part of, by following it directly.
---@field obstacle? string Why no variable can stand there, as in "it is in arithmetic".

---@class kflua.ShellReader
---@field code string
---@field at integer
---@field stop integer The last position of what is being read: the code, a here-document, or what is in backticks.
---@field ends table<integer, integer> For the start of each placeholder, the position after it.
---@field places table<integer, kflua.ShellPlace>
---@field is_bash boolean
---@field script kflua.ShellScript
---@field in_backticks? boolean
---@field text string[] The pieces of the word that is being read.
---@field documents { delimiter: string, is_quoted: boolean, strips: boolean, place: kflua.ShellPlace }[] They begin on the next line.
---@field doubt? string Why the rest cannot be read with certainty.
local Reader = {}
Reader.__index = Reader

---@param pattern string It is anchored.
---@return string?
function Reader:peek(pattern)
  local found = self.code:match(pattern, self.at)
  if found and self.at + #found - 1 <= self.stop then return found end
end

---@param pattern string
---@return string?
function Reader:take(pattern)
  local found = self:peek(pattern)
  if found then self.at = self.at + #found end
  return found
end

--- Notes the placeholder that begins here, if one does.
---@param place kflua.ShellPlace
---@param fields? table
---@return boolean
function Reader:placeholder(place, fields)
  local after = self.ends[self.at]
  if not after then return false end
  local context = { before = table.concat(self.text), obstacle = self.doubt, in_backticks = self.in_backticks }
  self.places[self.at] = tables.merge(place, context, fields)
  table.insert(self.text, self.code:sub(self.at, after - 1))
  self.at = after
  return true
end

--- Notes that the variable whose name begins here is expanded.
---@param place kflua.ShellPlace
function Reader:use(place)
  local name, uses = self:peek("^[%a_][%w_]*"), self.script.uses
  if not name then return end
  uses[name] = uses[name] or {}
  table.insert(uses[name], tables.merge(place, { before = table.concat(self.text):sub(1, -2) }))
end

--- Takes a placeholder, or one character as it is.
---@param place kflua.ShellPlace
function Reader:literal(place)
  if not self:placeholder(place) then table.insert(self.text, self:take("^.")) end
end

--- Reads up to `stop` with `read`, as if the code ended there.
---@param stop integer
---@param read function
function Reader:within(stop, read)
  local outer_stop, documents = self.stop, self.documents
  self.stop, self.documents = math.min(stop, outer_stop), {}
  read()
  self.at, self.stop, self.documents = self.stop + 1, outer_stop, documents
end

---@param place kflua.ShellPlace
function Reader:escape(place)
  if self:placeholder(place, { obstacle = "it follows a backslash" }) or self:take("^\n") then return end
  local kept = place.delimiter and "^[^$`\\]" or '^[^$`\\"]'
  if place.quote == "double" and self:peek(kept) then table.insert(self.text, "\\") end
  table.insert(self.text, self:take("^.") or "")
end

---@param place kflua.ShellPlace
function Reader:single_quotes(place)
  place = tables.merge(place, { quote = "single" })
  while self.at <= self.stop and not self:take("^'") do
    self:literal(place)
  end
end

--- $'...', which some shells take for a dollar sign and single quotes.
---@param place kflua.ShellPlace
function Reader:ansi_quotes(place)
  place = tables.merge(place, { quote = "ansi" })
  if not self.is_bash then place.obstacle = "it is in $'...', which not every shell knows" end
  while self.at <= self.stop and not self:take("^'") do
    if self:take("^\\") then
      if self:peek("^'") and not self.is_bash then self.doubt = "it follows $'\\'', which shells read differently" end
      if not self:placeholder(place, { glued = "escape" }) then table.insert(self.text, self:take("^.") or "") end
    else
      self:literal(place)
    end
  end
end

--- Text in which only expansions are special.
---@param place kflua.ShellPlace
---@param closer? string
function Reader:expanded_text(place, closer)
  place = tables.merge(place, { quote = "double" })
  while self.at <= self.stop and not (closer and self:take(closer)) do
    if not self:expansion(place) then self:literal(place) end
  end
end

---@param place kflua.ShellPlace
---@param open string
---@param close string
function Reader:arithmetic(place, open, close)
  place = tables.merge(place, { quote = "double", obstacle = "it is in arithmetic" })
  local depth = 1
  while self.at <= self.stop and depth > 0 do
    if self:take(open) then
      depth = depth + 1
    elseif self:take(close) then
      depth = depth - 1
    elseif not self:expansion(place) then
      self:literal(place)
    end
  end
end

--- Reads ((...)), unless it turns out to be a subshell within parentheses.
---@param place kflua.ShellPlace
---@return boolean
function Reader:double_parentheses(place)
  local start = self.at
  if not self:take("^%(%(") then return false end
  self:arithmetic(place, "^%(", "^%)")
  if self:take("^%)") then return true end
  self.at = start
  return false
end

--- What follows `${`.
---@param place kflua.ShellPlace
function Reader:parameter(place)
  local inner = tables.merge(place)
  self:use(place)
  self:take("^[#!]?[%w_]*")
  if self:take("^%[") then self:arithmetic(place, "^%[", "^%]") end
  self:take("^[@*]")
  local operator = self:take("^:?[-=+?]")
  if operator then
    inner.splits = place.splits or place.quote == "none" and operator:find("=") ~= nil
  elseif self:peek("^[#%%/^,]") then
    inner.quote = "none" -- a pattern has quotes of its own
    if self:peek("^/") and place.quote == "none" then inner.splits = true end
    if place.delimiter then inner.obstacle = "it is in a pattern within a here-document" end
  else
    inner.obstacle = "it is in the name or the offset of ${...}"
  end
  while self.at <= self.stop and not self:take("^}") do
    self:piece(inner)
  end
end

--- What follows a backtick. The shell takes backslashes out of it before it reads it as code.
---@param place kflua.ShellPlace
function Reader:backticks(place)
  local close, doubt = self.at, self.doubt
  while close <= self.stop and self.code:sub(close, close) ~= "`" do
    if self.code:find('^\\[\\`$"]', close) then
      self.doubt = "it is in backticks that hold escapes"
      close = close + 1
    end
    close = close + 1
  end
  self.in_backticks = true
  self:within(close - 1, function() self:commands(place) end)
  self.in_backticks = nil
  self.at, self.doubt = close + 1, doubt
end

--- Reads an escape or an expansion, if one begins here.
---@param place kflua.ShellPlace
---@return boolean
function Reader:expansion(place)
  local sign = self:take("^[\\`$]")
  if not sign then return false end
  if sign == "\\" then
    self:escape(place)
    return true
  end
  table.insert(self.text, "$")
  if sign == "`" then
    self:backticks(place)
  elseif self:placeholder(place, { glued = "dollar" }) or self:double_parentheses(place) then
    return true
  elseif self:take("^%(") then
    self:commands(place, true)
  elseif self:take("^{") then
    self:parameter(place)
  elseif self:take("^%[") then
    self:arithmetic(place, "^%[", "^%]")
  elseif place.quote == "none" and self:take("^'") then
    self:ansi_quotes(place)
  elseif self:peek("^[%a_]") then
    self:use(place)
    self:take("^[%w_]*")
    self:placeholder(place, { glued = "name" })
  else
    self:take("^[$#]")
  end
  return true
end

--- One part of a word.
---@param place kflua.ShellPlace
function Reader:piece(place)
  if place.quote == "none" and self:take("^'") then
    self:single_quotes(place)
  elseif self:take('^"') then
    self:expanded_text(place, '^"')
  elseif not self:expansion(place) then
    self:literal(place)
  end
end

---@param place kflua.ShellPlace
---@return string text Without its quotes.
---@return string source
function Reader:word(place)
  local start = self.at
  self.text = {}
  if self:take("^[<>]%(") then
    table.insert(self.text, "<(")
    self:commands(place, true)
  end
  local subscript = self:peek("^[%w_]*%b[]%+?=")
  if subscript and not subscript:gsub("{{.-}}", ""):find("[%s;]") then
    table.insert(self.text, self:take("^[%w_]*%["))
    self:arithmetic(place, "^%[", "^%]")
  end
  while self:peek("^[^ \t\n;&|<>()]") do
    self:piece(place)
  end
  return table.concat(self.text), self.code:sub(start, self.at - 1)
end

--- Reads the here-documents that the last line has announced.
function Reader:here_documents()
  for _, document in ipairs(self.documents) do
    local start, body_end, is_continued = self.at, self.stop, false
    while self.at <= self.stop do
      local line_start, line = self.at, self.code:sub(self.at, self.stop):match("^[^\n]*")
      self.at = self.at + #line + 1
      if document.strips then line = line:match("^\t*(.*)$") end
      if line == document.delimiter and not is_continued then
        body_end = line_start - 1
        break
      end
      is_continued = not document.is_quoted and #line:match("\\*$") % 2 == 1
    end
    local after, place = self.at, tables.merge(document.place, { delimiter = document.delimiter })
    if document.is_quoted then
      place.quote, place.document = "single", self.code:sub(start, body_end)
    end
    self.at, self.text = start, {}
    self:within(body_end, function()
      if not document.is_quoted then self:expanded_text(place) end
      while self.at <= self.stop do
        self:literal(place)
      end
    end)
    self.at = after
  end
  self.documents = {}
end

---@param source string
---@return string
local function spelling(source) return (source:gsub("['\"]", ""):gsub("%${([%w_]+)}", "$%1"):gsub("^%./", "")) end

---@param list kflua.ShellList
function Reader:redirection(list)
  local command, is_standard = list.command, not self.code:find("^[2-9]", self.at - 1)
  local operator = self:take("^<<[<-]?") or self:take("^&?[<>][>&|]?") or ""
  local place = { quote = "none", command = command, is_input = operator == "<<<" }
  local is_document = operator == "<<" or operator == "<<-"
  if is_document then place.obstacle = "it is in the delimiter of a here-document" end
  if operator == ">&" or operator == "<&" then place.obstacle = "it names a descriptor" end
  self:take("^[ \t]*")
  local text, source = self:word(place)
  if operator == "<" then command.input = spelling(source) end
  if is_standard and operator:find("^&?>[>|]?$") then
    for i = list.piped, #list.all do
      list.all[i].output = list.all[i].output or spelling(source)
    end
  end
  if not is_document then return end
  if source:find("^[^'\"\\]*%$") then text = source end
  table.insert(self.documents, {
    delimiter = text,
    is_quoted = source:find("['\"\\]") ~= nil,
    strips = operator == "<<-",
    place = { quote = "double", command = command, is_input = true },
  })
end

--- A list of commands that is being read.
---@class kflua.ShellList
---@field all kflua.ShellCommand[]
---@field command kflua.ShellCommand The last of them.
---@field open { keyword: string, first: integer }[] The compound commands that have not ended.
---@field piped integer The first of the commands whose output a `|` here would take.
---@field outer? kflua.ShellPlace
---@field script kflua.ShellScript
---@field in_test? boolean

---@param list kflua.ShellList
local function begin_command(list)
  list.command = { words = {}, sources = {}, script = list.script, outer = list.outer, is_test = list.in_test }
  table.insert(list.script.commands, list.command)
  table.insert(list.all, list.command)
  list.piped = #list.all
end

---@param list kflua.ShellList
local function end_compound(list)
  begin_command(list)
  list.piped = (table.remove(list.open) or { first = list.piped }).first
end

---@param list kflua.ShellList
function Reader:command_word(list)
  local command = list.command
  local words = command.words
  local is_assignment = #words == 0 and (self:peek("^[%a_][%w_]*%+?=") or self:peek("^[%a_][%w_]*%b[]%+?="))
  local place = { quote = "none", command = command }
  if not is_assignment then place.word = #words + 1 end
  if is_assignment or DECLARATIONS[words[1]] then place.variable = self:peek("^[%a_][%w_]*%f[+=[]") end
  local text, source = self:word(place)
  if is_assignment or source:find("^%d+$") and self:peek("^[<>]") then return end
  if source == "[[" then
    command.is_test, list.in_test = true, true
  end
  if source == "]]" then list.in_test = nil end
  if #words == 0 and OPENERS[source] then table.insert(list.open, { keyword = source, first = #list.all }) end
  if #words == 0 and CLOSERS[source] then return end_compound(list) end
  if #words > 0 or not KEYWORDS[source] then
    table.insert(words, text)
    command.sources[#words] = spelling(source)
  end
  if source == "in" and words[1] == "case" or source == "{" and words[1] == "function" then begin_command(list) end
end

---@param outer? kflua.ShellPlace Where their output goes.
---@param in_parentheses? boolean
function Reader:commands(outer, in_parentheses)
  local text, list = self.text, { all = {}, open = {}, outer = outer, script = self.script }
  if outer then list.outer = tables.merge(outer, { before = table.concat(text) }) end
  begin_command(list)
  while self.at <= self.stop do
    local place = { quote = "comment", command = list.command }
    local innermost = tables.dig(list.open, #list.open, "keyword")
    if self:take("^#") then
      while self:peek("^[^\n]") do
        self:literal(place)
      end
    elseif self:take("^\n") then
      self:here_documents()
      if #list.command.words > 0 or list.piped < #list.all then begin_command(list) end
    elseif self:take("^&&") or self:take("^||") or not self:peek("^&>") and self:take("^[;&]") then
      begin_command(list)
    elseif self:take("^|&?") then
      local first = list.piped
      begin_command(list)
      for i = first, #list.all - 1 do
        list.all[i].next = list.all[i].next or list.command
      end
    elseif self:peek("^%(") then
      if not self:double_parentheses(place) then
        self:take("^%(")
        if #list.command.words > 0 then begin_command(list) end
        table.insert(list.open, { keyword = "(", first = #list.all })
      end
    elseif self:take("^%)") then
      if innermost == "(" then
        end_compound(list)
      elseif innermost ~= "case" and in_parentheses then
        break
      else
        begin_command(list)
      end
    elseif self:peek("^&?[<>]") and not self:peek("^[<>]%(") then
      self:redirection(list)
    elseif not (self:take("^[ \t]+") or self:take("^\\\n")) then
      self:command_word(list)
    end
  end
  self.text = text
end

---@param code string
---@param ends table<integer, integer> For the start of each placeholder, the position after it.
---@param is_bash boolean
---@return table<integer, kflua.ShellPlace> places By their starts. One that ends a here-document has none.
function syntax.places(code, ends, is_bash)
  local fields =
    { code = code, at = 1, stop = #code, ends = ends, is_bash = is_bash, script = { commands = {}, uses = {} } }
  local reader = setmetatable(tables.merge(fields, { places = {}, text = {}, documents = {} }), Reader)
  reader:commands()
  return reader.places
end

return syntax
