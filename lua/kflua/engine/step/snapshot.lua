--- The files that a search began with. All its trials get those, whatever is saved in an editor meanwhile.
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.Snapshot
---@field private taken table<string, table<string, any>> By what was asked for: the things found, by their paths.
---@field private first table<string, any> Each thing as it was first read, however it was asked for.
---@field private warn fun(path: string)
---@field private warned table<string, true>
local Snapshot = {}
Snapshot.__index = Snapshot

---@param warn fun(path: string) Called once for each path that has changed since it was first read.
---@return kflua.Snapshot
function Snapshot.new(warn) return setmetatable({ taken = {}, first = {}, warn = warn, warned = {} }, Snapshot) end

---@private
---@param path string
---@param before any
---@param now any
function Snapshot:compare(path, before, now)
  if self.warned[path] or before and now and before.content == now.content then return end
  self.warned[path] = true
  self.warn(path)
end

--- Gives what `read` gave when `name` was first asked for.
---@generic T: { content: string }
---@param name string
---@param read fun(): table<string, T>
---@return table<string, T>
function Snapshot:get(name, read)
  local ok, found = tasks.try(read)
  local taken = self.taken[name]
  if not taken then
    taken = {}
    for path, file in pairs(tasks.unwrap(ok, found)) do
      self.first[path] = self.first[path] or file
      taken[path] = self.first[path]
    end
    self.taken[name] = taken
  end
  if not ok then found = {} end
  for path in tables.sorted(tables.merge(taken, found)) do
    self:compare(path, taken[path], found[path])
  end
  return taken
end

return Snapshot
