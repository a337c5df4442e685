--- A watch cache: one list and one watch keep a set of objects current for any number of listeners.
local core = require "kflua.core"
local pages = require "kflua.kube.pages"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local FIRST_BACKOFF, MAX_BACKOFF = 0.4, 30
local HEALTHY_SECONDS = 1 -- a watch that ends sooner, with no event, counts as a failure

---@class kflua.CacheOptions
---@field group? fun(object: table): string? Files each object under a name of the caller's, for `members` and `listen`.
---@field trim? fun(object: table) Drops what nobody needs.

---@class kflua.Cache: kflua.Closable
---@field objects table<string, table> By "namespace/name". Nobody may change them.
---@field failure? kflua.Error Why it has stopped. Listeners get it as an event of the type "ERROR".
---@field synced boolean
---@field private backend kflua.Backend
---@field request kflua.Request
---@field private options kflua.CacheOptions
---@field private groups table<string, table<string, table>>
---@field private group_of table<string, string>
---@field private listeners table<string, table<kflua.Listener, true>>
---@field private changed kflua.core.Signal
---@field private task kflua.core.Task
---@field private version string
local Cache = {}
Cache.__index = Cache

local NONE = {}

--- Whether a new list mends what ended a watch.
---@param err any
---@return boolean
local function is_broken_stream(err)
  return core.is_error(err) and (err.kind == "Expired" or err.kind == "Invalid" or (err.status or 0) >= 500)
end

---@private
---@param group string
---@param type string
---@param object table
---@param key string
function Cache:tell_group(group, type, object, key)
  for listener in pairs(self.listeners[group] or NONE) do
    listener(type, object, key)
  end
end

---@private
---@param type string
---@param object table
---@param key string
function Cache:tell(type, object, key)
  local group = key
  if self.options.group then
    local before, now = self.group_of[key], self.options.group(object)
    if before then
      self.groups[before][key] = nil
      self.groups[before] = tables.unless_empty(self.groups[before])
    end
    group, self.group_of[key] = now or before or key, type ~= "DELETED" and now or nil
    if self.group_of[key] then
      self.groups[group] = self.groups[group] or {}
      self.groups[group][key] = object
    end
  end
  self:tell_group(group, type, object, key)
  self:tell_group("*", type, object, key)
end

---@private
---@param tell kflua.Listener
---@return boolean progressed
function Cache:watch(tell)
  local query, trim, before =
    tables.merge(self.request.query, { resourceVersion = self.version }), self.options.trim, self.version
  query.limit = nil
  local stream <close> = self.backend:watch(tables.merge(self.request, { query = query }))
  for event in stream.next, stream do
    if event.type ~= "BOOKMARK" then
      if trim then trim(event.object) end
      core.cache.apply(self.objects, tell, event.type, event.object)
    end
    self.version = event.object.metadata.resourceVersion
  end
  return self.version ~= before
end

--- After a clean end or a cut it watches on from where it was. After an error in the stream it lists again.
---@package
function Cache:follow()
  local function tell(type, object, key) self:tell(type, object, key) end
  local backoff, must_list = 0, true
  while true do
    if must_list then
      local items
      items, self.version = pages.all(self.backend, self.request, self.options.trim)
      core.cache.replace(self.objects, tell, items)
      self.synced = true
      self.changed:notify()
    end
    local started = core.now()
    local ok, result = tasks.try(self.watch, self, tell)
    if not ok and not is_broken_stream(result) then error(result, 0) end
    must_list = not ok
    if ok and result or core.now() - started > HEALTHY_SECONDS then
      backoff = 0
    else
      core.sleep(backoff * tasks.jitter())
      backoff = math.min(math.max(2 * backoff, FIRST_BACKOFF), MAX_BACKOFF)
    end
  end
end

---@package
---@param err kflua.Error
function Cache:stop(err)
  if self.failure then return end
  self.failure = err
  self.changed:notify()
  for group in pairs(self.listeners) do
    self:tell_group(group, "ERROR", err, group)
  end
end

---@param backend kflua.Backend
---@param request kflua.Request With no verb.
---@param options? kflua.CacheOptions
---@return kflua.Cache
function Cache.start(backend, request, options)
  local self = setmetatable({
    backend = backend,
    request = request,
    options = options or NONE,
    objects = {},
    groups = {},
    group_of = {},
    listeners = {},
    synced = false,
    changed = core.signal(),
  }, Cache)
  self.task = core.spawn("daemon", function() self:stop(select(2, pcall(self.follow, self))) end)
  return self
end

--- Waits for the first list.
---@return kflua.Cache self
function Cache:sync()
  while not self.synced and not self.failure do
    self.changed:wait()
  end
  return self.failure and error(self.failure, 0) or self
end

--- Whether its watch has come as far as a write.
---@param version string
---@return boolean
function Cache:has_seen(version) return (tonumber(self.version) or 0) >= (tonumber(version) or 0) end

---@param group string
---@return table<string, table>
function Cache:members(group) return self.groups[group] or NONE end

---@param group string A group, an object's key if there are no groups, or "*" for every change.
---@param listener kflua.Listener It must not wait.
---@return kflua.Closable
function Cache:listen(group, listener)
  self.listeners[group] = self.listeners[group] or {}
  self.listeners[group][listener] = true
  return tables.closer(function()
    if not self.listeners[group] then return end
    self.listeners[group][listener] = nil
    self.listeners[group] = tables.unless_empty(self.listeners[group])
  end)
end

function Cache:close()
  self.task:cancel()
  self:stop(core.error("Cancelled", "the watch was closed"))
end
Cache.__close = Cache.close

return Cache
