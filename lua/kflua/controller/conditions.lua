--- Writing the conditions of a status.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local conditions = {}

---@param status table
---@param type string
function conditions.remove(status, type)
  status.conditions = tables.map(status.conditions, function(each) return each.type ~= type and each or nil end)
end

--- The same status and reason again change nothing. Otherwise the condition moves to the end, where kubectl looks.
---@param status table
---@param condition { type: string, status?: string, reason: string, message: string }
---@param now number
---@return boolean changed
function conditions.set(status, condition, now)
  local time, value = core.time.format(now), condition.status or "True"
  local old = core.condition({ status = status }, condition.type, value)
  if old and old.reason == condition.reason then return false end
  conditions.remove(status, condition.type)
  local times = { status = value, lastUpdateTime = time, lastTransitionTime = old and old.lastTransitionTime or time }
  table.insert(status.conditions, tables.merge(condition, times))
  return true
end

--- Turns a condition that is True to False, where it stands.
---@param status table
---@param type string
function conditions.turn_off(status, type)
  local old = core.condition({ status = status }, type)
  if old then old.status = "False" end
end

return conditions
