--- Building HTML in which text stays text: every string is escaped, and only what `tag` has made is markup.
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

local html = {}

local ESCAPES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }
local MARKUP = { __tostring = function(self) return self[1] end }

---@param value any
---@return string
local function render(value)
  if getmetatable(value) == MARKUP then return value[1] end
  if type(value) == "table" then return table.concat(tables.map(value, render)) end
  return value and (core.printable(format.value(value)):gsub("[&<>\"']", ESCAPES)) or ""
end

---@param markup string Ours, never the user's.
---@return table
function html.raw(markup) return setmetatable({ markup }, MARKUP) end

--- `tag "p" { class = "a", "text", tag "b" { ... } }`. A child may be a list of children, or false.
---@param name string
---@return fun(parts: table): table
function html.tag(name)
  return function(parts)
    local attributes = {}
    for key, value in pairs(parts) do
      if type(key) == "string" then attributes[#attributes + 1] = (' %s="%s"'):format(key, render(value)) end
    end
    table.sort(attributes)
    return html.raw(
      ("<%s%s>%s</%s>"):format(name, table.concat(attributes), table.concat(tables.map(parts, render)), name)
    )
  end
end

---@param rows any[][] The first is the heading.
---@return table
function html.table(rows)
  return html.tag "table"(tables.map(rows, function(row, i)
    return html.tag "tr"(tables.map(row, function(cell) return html.tag(i == 1 and "th" or "td") { cell } end))
  end))
end

return html
