--- Holds pods back while this process is short of descriptors. Each container takes one for as long as its pod runs.
local Semaphore = require "kflua.task.semaphore"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local SPARE = 16 -- for the store, for starting a supervisor, and for the script's own files

---@class kflua.DescriptorClaim
---@field count integer
---@field in_gang boolean The pods of a gang need each other, so none waits for a gang to end.
---@field supervisors kflua.Supervisors Those that exist have their descriptors already.

---@class kflua.Descriptors
---@field private running { all: integer, ungrouped: integer } How many pods have been let in, and how many of them in no gang.
---@field private claimed integer By those pods, some of which have yet to open theirs.
---@field private turn kflua.Semaphore
---@field private freed kflua.core.Signal
local Descriptors = {}
Descriptors.__index = Descriptors

---@return kflua.Descriptors
function Descriptors.new()
  return setmetatable(
    { running = { all = 0, ungrouped = 0 }, claimed = 0, turn = Semaphore.new(1), freed = core.signal() },
    Descriptors
  )
end

--- If there is no pod whose end would free a descriptor, the pod is let in, and uses the spare ones.
---@private
---@param claim kflua.DescriptorClaim
---@return boolean
function Descriptors:has_room(claim)
  if self.running.all == 0 or claim.in_gang and self.running.ungrouped == 0 then return true end
  local missing = self.claimed + claim.count - claim.supervisors:count()
  return missing <= 0 or core.system.can_open(missing + SPARE)
end

---@private
---@param claim kflua.DescriptorClaim
---@return kflua.Closable
function Descriptors:grant(claim)
  local running, ungrouped = self.running, claim.in_gang and 0 or 1
  running.all, running.ungrouped = running.all + 1, running.ungrouped + ungrouped
  self.claimed = self.claimed + claim.count
  return tables.closer(function()
    self.claimed = self.claimed - claim.count
    running.all, running.ungrouped = running.all - 1, running.ungrouped - ungrouped
    self.freed:notify()
  end)
end

---@param claim kflua.DescriptorClaim
---@return kflua.Closable? share Nil if it would have to wait.
function Descriptors:try(claim)
  if (claim.in_gang or self.turn:has_room(1)) and self:has_room(claim) then return self:grant(claim) end
end

---@param claim kflua.DescriptorClaim
---@return kflua.Closable share
function Descriptors:take(claim)
  local turn
  if not claim.in_gang then turn = self.turn:take(1) end
  local _ <close> = turn
  while not self:has_room(claim) do
    self.freed:wait()
  end
  return self:grant(claim)
end

return Descriptors
