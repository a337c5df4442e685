--- How a search is put into words.
local core = require "kflua.core"
local decide = require "kflua.steps.tune.decide"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

local words = {}

local TOP_TRIALS = 5

---@param value any
---@return string
function words.value(value)
  if type(value) == "table" then return core.json.encode(value, { sorted = true }) end
  return format.value(value)
end

---@param params table
---@return string
function words.params(params)
  return table.concat(
    tables.map(core.keys(params), function(name) return name .. "=" .. words.value(params[name]) end),
    " "
  )
end

---@param experiment kflua.Experiment
---@param trials kflua.Trial[]
---@return string
function words.top(experiment, trials)
  local ranked = decide.ranking(experiment, trials)
  local names = core.keys(ranked[1].params)
  local rows = { { "TRIAL", experiment.objective, table.unpack(names) } }
  for i = 1, math.min(#ranked, TOP_TRIALS) do
    local params = tables.map(names, function(name) return words.value(ranked[i].params[name]) end)
    rows[i + 1] = { ranked[i].name, ranked[i].value, table.unpack(params) }
    if ranked[i].diverged then rows[i + 1][1] = ranked[i].name .. " (diverged)" end
  end
  return format.indent(format.table(rows), "  ")
end

return words
