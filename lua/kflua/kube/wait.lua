--- client:wait. All the waits of a client on one kind in one namespace share a watch cache.
local Cache = require "kflua.kube.cache"
local Inbox = require "kflua.task.inbox"
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local wait = {}

---@class kflua.SharedCache
---@field cache kflua.Cache
---@field waiters integer
---@field written table<string, integer> The versions that this client's own writes made.

---@param request kflua.Request
---@return string
local function cache_key(request)
  return ("%s.%s/%s"):format(request.resource.plural, request.resource.group, request.namespace)
end

---@param object table
---@return integer
local function version_of(object)
  return math.tointeger(tonumber(tables.dig(object, "metadata", "resourceVersion") or "")) or 0
end

--- Notes a write, so that no wait is answered from a cache that has not seen it yet.
---@param shared table<string, kflua.SharedCache>
---@param request kflua.Request
---@param reply table
function wait.wrote(shared, request, reply)
  local entry, name = next(shared) and shared[cache_key(request)], tables.dig(reply, "metadata", "name")
  if entry and name then entry.written[name] = version_of(reply) end
end

--- How an object has ended, if it has: after that its conditions do not change.
---@param object table
---@return string? ending
---@return table? why
local function ending_of(object)
  if object.kind == "Pod" then
    local phase = tables.dig(object, "status", "phase")
    return (phase == "Failed" or phase == "Succeeded") and phase or nil, object.status
  end
  if not object.kind:find("Job") then return nil end
  for _, type in ipairs { "Failed", "Complete", "Completed", "Succeeded" } do
    local condition = core.condition(object, type)
    if condition then return type, condition end
  end
end

---@param options table
---@param object table
---@return boolean
local function is_reached(options, object)
  if options.test then return options.test(core.copy(object)) end
  local type, status = options.condition:match("^([^=]*)=?(.*)$")
  return core.condition(object, type, status ~= "" and status or "True", true) ~= nil
end

---@param backend kflua.Backend
---@param request kflua.Request
---@return table?
local function fetch(backend, request)
  local ok, object = pcall(backend.request, backend, tables.merge(request, { verb = "get" }))
  if not ok and not core.is_error(object, "NotFound") then error(object, 0) end
  return ok and object or nil
end

---@param backend kflua.Backend
---@param entry kflua.SharedCache
---@param request kflua.Request
---@param options table
---@param seen { object?: table } Gets the latest state.
---@return table?
local function follow(backend, entry, request, options, seen)
  local cache, inbox = entry.cache:sync(), Inbox.new()
  local key, title =
    (request.namespace or "") .. "/" .. request.name, ("%s %s"):format(request.resource.kind, request.name)
  local _ <close> = cache:listen(key, function(type, object) inbox:push { type = type, object = object } end)
  local first = cache.objects[key]
  if
    not first
    or version_of(first) < (entry.written[request.name] or 0)
    or options.uid and first.metadata.uid ~= options.uid
  then
    first = fetch(backend, request)
  end
  if not first and not options.deleted and not options.appear then
    error(core.error("NotFound", title .. " does not exist", { status = 404 }))
  end
  if not first and options.deleted then return nil end

  local uid, floor = options.uid or first and first.metadata.uid, first and version_of(first) or 0
  local event = first and { object = first } or inbox:pop()
  while true do
    local object = event.object
    if event.type == "ERROR" then error(object, 0) end
    if version_of(object) >= floor then
      uid, seen.object = uid or object.metadata.uid, object
      local is_gone = event.type == "DELETED" or object.metadata.uid ~= uid
      if options.deleted then
        if is_gone then return nil end
      elseif object.metadata.uid == uid and is_reached(options, object) then
        return core.copy(object)
      elseif is_gone then
        error(core.error("NotFound", title .. " was deleted", { deleted = true, object = object }))
      elseif options.condition and ending_of(object) then
        local ending, why = ending_of(object)
        local cause = table.concat({ tables.dig(why, "reason") or ending, tables.dig(why, "message") }, ": ")
        local message = ("%s has %s, and will never be %s (%s)"):format(
          title,
          ending == "Failed" and "failed" or "finished",
          options.condition,
          cause
        )
        error(core.error("Failed", message, { object = core.copy(object), reason = tables.dig(why, "reason") }))
      end
    end
    event = inbox:pop()
  end
end

---@param backend kflua.Backend
---@param shared table<string, kflua.SharedCache>
---@param request kflua.Request
---@param options table
---@return table?
function wait.run(backend, shared, request, options)
  local key = cache_key(request)
  local entry = shared[key]
  if not entry or entry.cache.failure then
    entry = {
      cache = Cache.start(backend, { resource = request.resource, namespace = request.namespace }),
      waiters = 0,
      written = {},
    }
    shared[key] = entry
  end
  entry.waiters = entry.waiters + 1
  local _ <close> = tables.closer(function()
    entry.waiters = entry.waiters - 1
    if entry.waiters > 0 then return end
    entry.cache:close()
    if shared[key] == entry then shared[key] = nil end
  end)

  local seen = {}
  local task = core.spawn("child", follow, backend, entry, request, options, seen)
  if task:join(options.timeout) then return tasks.unwrap(task:outcome()) end
  task:cancel()
  local goal = options.deleted and "be deleted" or options.condition and "be " .. options.condition or "pass its test"
  local message = ("timed out after %s waiting for %s %s to %s"):format(
    format.duration(options.timeout),
    request.resource.kind,
    request.name,
    goal
  )
  error(core.error("Timeout", message, { object = core.copy(seen.object) }))
end

return wait
