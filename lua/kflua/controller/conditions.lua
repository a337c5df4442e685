--- Writing the conditions of a status.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local conditions = {}

---@param status table
---@param type string
function conditions.remove(status, type)
  status.conditions = tables.filter(status.conditions, function(each) return each.type ~= type end)
end

--- A condition that has this status and reason already is left alone. Any other moves to the end, where kubectl looks.
---@param status table
---@param condition { type: string, status?: string, reason: string, message: string }
---@param now number
---@return boolean changed
function conditions.set(status, condition, now)
  local time, value = core.time.format(now), condition.status or "True"
  local old = core.condition({ status = status }, condition.type, value)
  if old and old.reason == condition.reason then return false end
  conditions.remove(status, condition.type)
  local times =
    { status = value, lastUpdateTime = time, lastTransitionTime = tables.dig(old, "lastTransitionTime") or time }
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

--- Whether the condition Succeeded or the condition Failed is True.
---@param status table
---@return boolean
function conditions.has_ended(status)
  local object = { status = status }
  return (core.condition(object, "Succeeded") or core.condition(object, "Failed")) ~= nil
end

return conditions
