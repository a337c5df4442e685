--- Keeps each metric's latest, least and greatest value. Of a name's reports, only those in its surest form count.

--- How a report that is not plain was written: in a framework's spelling, or after a word, as in `val loss=0.3`.
---@alias kflua.MetricForm "spelt"|"train"|"val"|"eval"|"test"|"dev"|"best"

local MAX_METRICS = 200
local RANKS = { plain = 4, spelt = 3, train = 2, val = 2, eval = 2, test = 2, dev = 2, best = 1 }

---@class kflua.MetricListener
---@field report fun(name: string, value: number, is_plain: boolean)
---@field retract fun(name: string) The name's reports so far do not count after all.

---@class kflua.Meter
---@field latest table<string, number>
---@field ranges table<string, { min: number, max: number }> NaN is in no range.
---@field names string[] Those that are looked for in frameworks' spellings, and kept beyond the limit.
---@field private wanted table<string, true> The same.
---@field private is_exclusive boolean No other name is kept.
---@field private forms table<string, string> The form that counts.
---@field private ambiguous table<string, boolean>
---@field private count integer Of the names.
---@field private listener kflua.MetricListener
local Meter = {}
Meter.__index = Meter

---@param listener kflua.MetricListener
---@return kflua.Meter
function Meter.new(listener)
  local self = { latest = {}, ranges = {}, names = {}, wanted = {}, forms = {}, ambiguous = {} }
  self.is_exclusive, self.count, self.listener = false, 0, listener
  return setmetatable(self, Meter)
end

---@param names string[]
---@param is_exclusive boolean
function Meter:want(names, is_exclusive)
  self.is_exclusive = is_exclusive
  for _, name in ipairs(names) do
    if not self.wanted[name] then table.insert(self.names, name) end
    self.wanted[name] = true
  end
end

--- Whether a report counts, whose form is not that of the name's earlier ones.
---@private
---@param name string
---@param form string
---@return boolean
function Meter:admit(name, form)
  local before = self.forms[name]
  if not before then
    if not self.wanted[name] and (self.is_exclusive or self.count >= MAX_METRICS) then return false end
    self.count, self.forms[name] = self.count + 1, form
    return true
  end
  if RANKS[form] < RANKS[before] then return false end
  if self.latest[name] then
    self.latest[name], self.ranges[name] = nil, nil
    self.listener.retract(name)
  end
  -- With both `train loss=` and `val loss=` in a log, neither is `loss`.
  self.forms[name], self.ambiguous[name] = form, RANKS[form] == RANKS[before]
  return true
end

---@param name string
---@param value number
---@param form? kflua.MetricForm
function Meter:add(name, value, form)
  local kind = form or "plain"
  if self.forms[name] ~= kind and not self:admit(name, kind) then return end
  if self.ambiguous[name] then return end
  self.latest[name] = value
  local range = self.ranges[name]
  if range then
    if value < range.min then range.min = value end
    if value > range.max then range.max = value end
  elseif value == value then
    self.ranges[name] = { min = value, max = value }
  end
  self.listener.report(name, value, form == nil)
end

return Meter
