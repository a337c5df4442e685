--- What earlier drivers left of a run's steps, until each step starts and takes its own.
local KEYS = require "kflua.base.labels"
local naming = require "kflua.record.naming"
local objects = require "kflua.record.objects"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.Leftovers
---@field private owner kflua.Owner
---@field private by_step table<string, kflua.Leftover[]> By the step's label.
---@field private stopping table<string, string[]> The attempts whose pods were terminating, by the same.
local Leftovers = {}
Leftovers.__index = Leftovers

---@param owner kflua.Owner
---@param history kflua.RunHistory
---@return kflua.Leftovers
function Leftovers.find(owner, history)
  local found, stopping = objects.list(owner.session, owner.id, history)
  local by_step = {}
  for _, leftover in ipairs(found) do
    local label = leftover.labels[KEYS.step] or ""
    by_step[label] = tables.append(by_step[label] or {}, { leftover })
  end
  return setmetatable({ owner = owner, by_step = by_step, stopping = stopping }, Leftovers)
end

--- Hands a step's leftovers over to the caller.
---@param step string
---@return kflua.Leftover[]
---@return string[] stopping The names of its attempts whose pods were terminating.
function Leftovers:take(step)
  local label = naming.label(step)
  local found, stopping = self.by_step[label] or {}, self.stopping[label] or {}
  self.by_step[label], self.stopping[label] = nil, nil
  return found, stopping
end

--- Deletes what is still running of the steps that the script no longer has.
function Leftovers:stop_rest()
  local running = {}
  for _, leftovers in pairs(self.by_step) do
    for _, leftover in ipairs(leftovers) do
      if leftover.running then running[#running + 1] = leftover end
    end
  end
  tasks.each(#running, 16, function(i) self.owner:delete(running[i]) end)
end

return Leftovers
