--- A work queue. A key is in it once at most, and is never with two workers.
local Inbox = require "kflua.task.inbox"
local core = require "kflua.core"

local FIRST_BACKOFF, MAX_BACKOFF = 0.05, 300

---@class kflua.WorkQueue
---@field private ready kflua.Inbox
---@field private wanted table<string, true>
---@field private taken table<string, true>
---@field private timers table<string, kflua.core.Task>
---@field private backoffs table<string, number>
local Queue = {}
Queue.__index = Queue

---@return kflua.WorkQueue
function Queue.new()
  return setmetatable({ ready = Inbox.new(), wanted = {}, taken = {}, timers = {}, backoffs = {} }, Queue)
end

--- A key whose last pass failed waits for its backoff, or the writes of that pass would start the next at once.
---@param key string
---@param is_urgent? boolean
function Queue:add(key, is_urgent)
  if self.wanted[key] or self.backoffs[key] and not is_urgent then return end
  self.wanted[key] = true
  if not self.taken[key] then self.ready:push(key) end
end

---@return string key
function Queue:take()
  local key = self.ready:pop()
  if self.timers[key] then self.timers[key]:cancel() end
  self.wanted[key], self.taken[key], self.timers[key] = nil, true, nil
  return key
end

--- Ends a pass over a key.
---@param key string
---@param has_failed boolean
---@param after? number When it wants another.
function Queue:finish(key, has_failed, after)
  self.taken[key] = nil
  if has_failed then
    self.backoffs[key] = math.min(2 * (self.backoffs[key] or FIRST_BACKOFF), MAX_BACKOFF)
    self.wanted[key] = nil
  else
    self.backoffs[key] = nil
  end
  if self.wanted[key] then return self.ready:push(key) end
  local delay = math.min(after or math.huge, self.backoffs[key] or math.huge)
  if delay == math.huge then return end
  self.timers[key] = core.spawn("daemon", function()
    core.sleep(delay)
    self:add(key, true)
  end)
end

function Queue:close()
  for _, timer in pairs(self.timers) do
    timer:cancel()
  end
end

return Queue
