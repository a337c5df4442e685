--- A queue from listeners, which cannot wait, to one task, which can.
local core = require "kflua.core"

---@class kflua.Inbox
---@field private first integer
---@field private last integer
---@field private signal kflua.core.Signal
local Inbox = {}
Inbox.__index = Inbox

---@return kflua.Inbox
function Inbox.new() return setmetatable({ first = 1, last = 0, signal = core.signal() }, Inbox) end

---@param value any
function Inbox:push(value)
  self.last = self.last + 1
  self[self.last] = value
  self.signal:notify()
end

---@return boolean
function Inbox:is_empty() return self.first > self.last end

---@param seconds? number
---@return any value Nil if the time ran out.
function Inbox:pop(seconds)
  while self.first > self.last do
    if not self.signal:wait(seconds) then return nil end
  end
  local value = self[self.first]
  self[self.first], self.first = nil, self.first + 1
  return value
end

return Inbox
