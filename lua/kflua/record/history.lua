--- What a run's record says, built up entry by entry. It does no I/O. docs/cluster.md describes the format.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

---@class kflua.Status
---@field state "Waiting"|"Running"|"Succeeded"|"Failed"|"Cancelled"
---@field reason? string
---@field message? string

---@class kflua.Result: kflua.Status
---@field exit_code? integer
---@field attempts? integer
---@field outputs? any
---@field metrics? table<string, number>
---@field log_tail? string
---@field created_at? number Seconds since 1970, like the next two.
---@field started_at? number
---@field finished_at? number
---@field [string] any

--- A job, or an item of an array: what has attempts.
---@class kflua.Unit
---@field identity string
---@field number integer Of its latest attempt that has ended.
---@field entries table[] Its attempts, from all executions.
---@field is_outdated? boolean Its attempts so far are of an execution that is over, and do not stand for this one.
---@field first integer Where the latest execution begins among them.
---@field result? kflua.Result Once that execution has ended.

---@class kflua.StepRecord
---@field name string
---@field kind string
---@field identity string
---@field fingerprint string
---@field parts? table<string, string> Of the fingerprint. Format 1 has none, and no `dependencies`.
---@field dependencies? string The digest of all the steps that it waited for; `after` may list only some.
---@field limits? string The digest of its resources, retries and timeouts.
---@field serial integer Of its latest execution, among all the run's.
---@field since integer The same of the first execution with this identity.
---@field is_retired? boolean It was of a trial that its search no longer has.
---@field after kflua.History
---@field execution integer
---@field parent? string
---@field size? integer
---@field details? table
---@field time number
---@field status? kflua.Status
---@field scope? string
---@field result? kflua.Result
---@field units table<integer, kflua.Unit> By index; a job's only one is 0.

---@class kflua.RunHistory
---@field steps table<string, kflua.StepRecord>
---@field order string[] Without those that are retired.
---@field serial integer How many executions have begun.
---@field values table<string, any>
local History = {}
History.__index = History

local NOT_FINITE = { nan = 0 / 0, inf = math.huge, ["-inf"] = -math.huge }

---@return kflua.RunHistory
function History.new() return setmetatable({ steps = {}, order = {}, values = {}, serial = 0 }, History) end

--- A copy for JSON, with each number that is not finite as `{ ["$number"] = "nan" }` and the like.
---@param value any
---@return any
local function spell_out(value)
  if value ~= value then
    return { ["$number"] = "nan" }
  elseif value == math.huge then
    return { ["$number"] = "inf" }
  elseif value == -math.huge then
    return { ["$number"] = "-inf" }
  elseif type(value) == "string" then
    return core.valid_utf8(value)
  elseif type(value) ~= "table" then
    return value
  end
  local copy = setmetatable({}, getmetatable(value))
  for key, element in pairs(value) do
    copy[spell_out(key)] = spell_out(element)
  end
  return copy
end

---@param value any
---@return any
local function read_back(value)
  if type(value) ~= "table" then return value end
  if NOT_FINITE[value["$number"]] then return NOT_FINITE[value["$number"]] end
  for key, element in pairs(value) do
    value[key] = read_back(element)
  end
  return value
end

---@param entry table
---@return string line
function History.encode(entry)
  local ok, json = pcall(core.encode_exact, entry)
  if not ok then json = core.encode_exact(spell_out(entry)) end
  return json .. "\n"
end

local APPLY = {}

---@param self kflua.RunHistory
---@param entry table
function APPLY.step(self, entry)
  local old = self.steps[entry.step]
  assert(type(entry.identity) == "string" and math.type(entry.execution) == "integer" and type(entry.time) == "number")
  local step = tables.merge(entry, { name = entry.step, units = old and old.units or {} })
  if not old or old.is_retired then self.order[#self.order + 1] = entry.step end
  if old and old.execution == entry.execution then
    step.serial = old.serial
  else
    self.serial = self.serial + 1
    step.serial = self.serial
    for _, unit in pairs(step.units) do
      local has_failed = unit.result and unit.result.state ~= "Succeeded"
      if has_failed or old.identity ~= entry.identity then unit.is_outdated = true end
    end
  end
  step.since = step.serial
  if old and old.identity == entry.identity then step.since = old.since end
  self.steps[entry.step] = step
end

--- An adopted step is described anew: it was of format 1, or retired.
---@param self kflua.RunHistory
---@param entry table
function APPLY.adopt(self, entry)
  local step = self.steps[entry.step]
  if step.is_retired then self.order[#self.order + 1] = entry.step end
  step.fingerprint, step.parts, step.dependencies = entry.fingerprint, entry.parts, entry.dependencies
  step.limits, step.is_retired = step.limits or entry.limits, nil
end

---@param self kflua.RunHistory
---@param entry table
function APPLY.retire(self, entry)
  self.steps[entry.step].is_retired = true
  for position = #self.order, 1, -1 do
    if self.order[position] == entry.step then table.remove(self.order, position) end
  end
end

--- An item's result no longer holds.
---@param self kflua.RunHistory
---@param entry table
function APPLY.discard(self, entry)
  local unit = self.steps[entry.step].units[entry.index]
  unit.identity, unit.is_outdated = "", true
end

---@param self kflua.RunHistory
---@param entry table
function APPLY.status(self, entry) self.steps[entry.step].status = entry.status end

---@param self kflua.RunHistory
---@param entry table
function APPLY.attempt(self, entry)
  assert(type(entry.result.state) == "string" and math.type(entry.number) == "integer")
  local units = self.steps[entry.step].units
  local unit = units[entry.index or 0] or { entries = {}, first = 1 }
  if unit.result or unit.identity ~= entry.identity then unit.first = #unit.entries + 1 end
  unit.identity, unit.number, unit.result = entry.identity, entry.number, nil
  if not entry.retry then unit.result = entry.result end
  unit.entries[#unit.entries + 1] = { number = entry.number, result = entry.result, retry = entry.retry }
  unit.is_outdated, units[entry.index or 0] = nil, unit
end

---@param self kflua.RunHistory
---@param entry table
function APPLY.result(self, entry)
  assert(type(entry.result.state) == "string")
  self.steps[entry.step].result, self.steps[entry.step].scope = entry.result, entry.scope
end

---@param self kflua.RunHistory
---@param entry table
function APPLY.value(self, entry) self.values[entry.key] = entry.value end

--- An entry of a type that a later release adds is passed over.
---@param entry table
function History:apply(entry)
  if APPLY[entry.type] then APPLY[entry.type](self, entry) end
end

--- Takes in the lines of one part of a segment.
---@param text string
---@param source string For the error, which is of the kind "Invalid".
function History:read(text, source)
  for line in text:gmatch("[^\n]+") do
    local ok = pcall(function()
      local entry = core.json.decode(line)
      if line:find('{"$number":', 1, true) then entry = read_back(entry) end
      self:apply(entry)
    end)
    if not ok then error(core.error("Invalid", ("the run's record is damaged in %s"):format(source))) end
  end
end

return History
