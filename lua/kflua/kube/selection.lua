--- Waits and deletes that take every object that a selector matches.
local Inbox = require "kflua.task.inbox"
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local selection = {}

local DELETES_AT_ONCE = 16

---@param request kflua.Request
---@return string
local function describe(request)
  local selectors = { request.query.labelSelector }
  selectors[#selectors + 1] = request.query.fieldSelector
  return ("%s matching '%s'"):format(request.resource.plural, table.concat(selectors, ","))
end

--- The request for one of the objects that `request` lists.
---@param request kflua.Request
---@param object table
---@return kflua.Request
local function request_for(request, object)
  return { resource = request.resource, namespace = request.namespace, name = object.metadata.name, query = {} }
end

---@param backend kflua.Backend
---@param request kflua.Request
---@param appear? boolean Waits until there is one.
---@return table[] objects In the order of their names.
local function matching(backend, request, appear)
  local cache <close> = core.kube.cache(backend, request)
  local inbox = Inbox.new()
  local _ <close> = cache:sync():listen("*", function(type, object) inbox:push { type = type, object = object } end)
  while appear and not next(cache.objects) do
    if cache.failure then error(cache.failure, 0) end
    inbox:pop()
  end
  local objects = {}
  for _, object in tables.sorted(cache.objects) do
    objects[#objects + 1] = object
  end
  return objects
end

--- Waits for all that match when it begins, under one deadline. The first failure ends it.
---@param backend kflua.Backend
---@param request kflua.Request
---@param options table Those of client:wait.
---@param wait_one fun(request: kflua.Request, options: table): table?
---@return table[]? objects Nil for `deleted`.
function selection.wait(backend, request, options, wait_one)
  local started, listing = core.now(), core.spawn("child", matching, backend, request, options.appear)
  if not listing:join(options.timeout) then
    listing:cancel()
    local message = "timed out after %s waiting for %s"
    error(core.error("Timeout", message:format(format.duration(options.timeout), describe(request))))
  end
  local objects = tasks.unwrap(listing:outcome())
  if #objects == 0 and not options.deleted then
    error(core.error("NotFound", "there are no " .. describe(request), { status = 404 }))
  end
  local timeout, reached = options.timeout and math.max(started + options.timeout - core.now(), 0), core.list()
  tasks.each(#objects, #objects, function(i)
    local own = tables.merge(options, { uid = objects[i].metadata.uid, timeout = timeout, appear = false })
    reached[i] = wait_one(request_for(request, objects[i]), own)
  end)
  if not options.deleted then return reached end
end

--- Whether a delete failed only because the object that was listed is no longer there.
---@param backend kflua.Backend
---@param request kflua.Request
---@param uid string
---@param err any
---@return boolean
local function is_gone(backend, request, uid, err)
  if not core.is_error(err, "Conflict") then return core.is_error(err, "NotFound") end
  local ok, live = tasks.try(backend.request, backend, tables.merge(request, { verb = "get" }))
  if not ok then return core.is_error(live, "NotFound") end
  return live.metadata.uid ~= uid
end

--- One by one, as kubectl does: not every kind can be deleted as a collection, and that takes a right of its own.
---@param backend kflua.Backend
---@param request kflua.Request
---@param delete_one fun(request: kflua.Request, uid: string)
---@return table[] objects Those that matched, as they were.
function selection.delete(backend, request, delete_one)
  if backend.name == "local" then
    require("kflua.kube.selector").check_fields(request.resource.kind, request.query.fieldSelector)
  end
  local selectors = { labelSelector = request.query.labelSelector, fieldSelector = request.query.fieldSelector }
  local objects = core.kube.list(backend, tables.merge(request, { query = selectors }))
  tasks.each(#objects, DELETES_AT_ONCE, function(i)
    local uid = objects[i].metadata.uid
    local ok, err = tasks.try(delete_one, request_for(request, objects[i]), uid)
    if not ok and not is_gone(backend, request_for(request, objects[i]), uid, err) then error(err, 0) end
  end)
  return objects
end

return selection
