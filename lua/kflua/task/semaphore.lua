--- Shares out an amount among tasks, first come first served.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

---@class kflua.Semaphore
---@field free number
---@field private queue table<integer, { amount: number, signal: kflua.core.Signal, granted?: boolean }>
---@field private first integer
---@field private last integer
local Semaphore = {}
Semaphore.__index = Semaphore

---@param capacity number
---@return kflua.Semaphore
function Semaphore.new(capacity) return setmetatable({ free = capacity, queue = {}, first = 1, last = 0 }, Semaphore) end

---@private
function Semaphore:grant()
  while self.first <= self.last and self.queue[self.first].amount <= self.free do
    local claim = self.queue[self.first]
    self.queue[self.first], self.first = nil, self.first + 1
    self.free, claim.granted = self.free - claim.amount, true
    claim.signal:notify()
  end
end

---@param amount number
---@return boolean
function Semaphore:has_room(amount) return self.first > self.last and amount <= self.free end

---@param amount number
---@return kflua.Closable share Closing it gives the amount back.
function Semaphore:take(amount)
  if self:has_room(amount) then
    self.free = self.free - amount
  else
    local claim, taken = { amount = amount, signal = core.signal() }, false
    self.last = self.last + 1
    self.queue[self.last] = claim
    local _ <close> = tables.closer(function()
      if taken then return end
      if claim.granted then self.free = self.free + amount end
      claim.amount = 0
      self:grant()
    end)
    while not claim.granted do
      claim.signal:wait()
    end
    taken = true
  end
  return tables.closer(function()
    self.free, amount = self.free + amount, 0
    self:grant()
  end)
end

return Semaphore
