--- kf.resource: the declarative life of one object, of any kind. Its id is "namespace/name".
local KEYS = require "kflua.base.labels"
local Session = require "kflua.session"
local check = require "kflua.base.check"
local core = require "kflua.core"
local diff = require "kflua.resource.diff"
local errors = require "kflua.base.errors"
local shape = require "kflua.kube.shape"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"
local wait_for_job = require "kflua.resource.wait_for_job"

---@class kflua.resource
local resource = { describe = require "kflua.resource.describe" }

local CREATE_SECONDS, DELETE_SECONDS = 40 * 60, 5 * 60
local MAX_RACES = 5
local SERVERS_OWN =
  { "uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "selfLink", "namespace" }
local OPTIONS = { timeout = check.duration, wait = check.boolean, replace = check.boolean, client = check.table }
local REPLACING = tables.set "create update plan"

---@alias kflua.ResourceOptions { timeout?: kflua.Duration, wait?: boolean, replace?: boolean, client?: kflua.Client }

---@class kflua.ResourcePlan
---@field action "create"|"update"|"replace"|"none"
---@field kind string
---@field id string
---@field changes kflua.Change[] A Secret's values are hidden.
---@field reason? string Why it must be replaced.

---@param call string
---@param given any
---@return table options
---@return kflua.Client
local function begin(call, given)
  local options = check.options("kf.resource." .. call, given, OPTIONS)
  if options.replace and not REPLACING[call] then
    core.misuse(("kf.resource.%s: replace is for create, update and plan"):format(call))
  end
  return options, options.client or Session.current():client()
end

--- Where there is no wait for `timeout` to bound, it bounds the requests.
---@param seconds? number|false
---@param fn function
---@param ... any
---@return any ...
local function within(seconds, fn, ...)
  if seconds then return tasks.timeout(seconds, fn, ...) end
  return fn(...)
end

---@param id any
---@return string name
---@return { namespace?: string }
local function parse_id(id)
  local namespace, name = check.argument("kf.resource: the id", id, check.text):match("^([^/]*)/([^/]+)$")
  if not name then core.misuse(("kf.resource: '%s' is not an id such as namespace/name"):format(id)) end
  if namespace == "" then return name, {} end
  return name, { namespace = namespace }
end

---@param object table
---@return string
local function id_of(object) return ("%s/%s"):format(object.metadata.namespace or "", object.metadata.name) end

--- A manifest as the server will keep it, with the note of which fields are ours.
---@param given any
---@param mutates? boolean The policies' changes count as ours too, or the next apply would undo them.
---@return table
local function normalize(given, mutates)
  local manifest = shape(check.argument("kf.resource: the manifest", given, check.either(check.data, check.table)))
  if type(tables.dig(manifest, "metadata", "name")) ~= "string" or not (manifest.kind and manifest.apiVersion) then
    error(core.error("Invalid", "a manifest needs an apiVersion, a kind and a metadata.name"))
  end
  local policies = mutates and Session.current():policies() or {}
  if policies[1] then manifest = require("kflua.session.policy").run(policies, manifest, { only = "mutate" }).object end
  local namespace = manifest.metadata.namespace
  for _, field in ipairs(SERVERS_OWN) do
    manifest.metadata[field] = nil
  end
  if manifest.kind == "Secret" then
    for key, text in pairs(manifest.stringData or {}) do
      manifest.data = core.patch.merge(manifest.data or core.object(), { [key] = core.base64_encode(text) })
    end
    manifest.stringData = nil
  end
  manifest.status = nil
  local outline = core.json.encode(diff.outline(manifest), { sorted = true })
  if #outline > 128 << 10 then
    outline = core.json.encode(diff.outline { metadata = manifest.metadata }, { sorted = true })
  end
  return core.patch.merge(
    manifest,
    { metadata = { namespace = namespace, annotations = { [KEYS.applied] = outline } } }
  )
end

---@param call string
---@param kind kflua.Kind
---@param id string
---@param given? kflua.ResourceOptions
---@return table?
local function read(call, kind, id, given)
  local options, client = begin(call, given)
  local name, place = parse_id(id)
  return errors.ignore_not_found(within, options.timeout, client.get, client, kind, name, place)
end

--- Nil if it does not exist.
---@param kind kflua.Kind
---@param id string
---@param options? kflua.ResourceOptions
---@return table?
function resource.read(kind, id, options) return read("read", kind, id, options) end

---@param kind kflua.Kind
---@param id string
---@param options? kflua.ResourceOptions
---@return boolean
function resource.exists(kind, id, options) return read("exists", kind, id, options) ~= nil end

--- An object that exists, as a manifest: without its status, and what else the server owns.
---@param kind kflua.Kind
---@param id string
---@param options? kflua.ResourceOptions
---@return table
function resource.import(kind, id, options)
  local object = read("import", kind, id, options) or error(core.error("NotFound", ("%s does not exist"):format(id)))
  local manifest = normalize(object)
  manifest.metadata.annotations[KEYS.applied] = nil
  manifest.metadata.annotations = tables.unless_empty(manifest.metadata.annotations)
  return manifest
end

--- Waits until a job has succeeded; a kind with no kind script only has to exist. With `replace`, one that is there
--- already is updated, or replaced.
---@param manifest table
---@param given? kflua.ResourceOptions
---@return table object
---@return string id
function resource.create(manifest, given)
  local options, client = begin("create", given)
  local session, wanted = Session.current(), normalize(manifest, true)
  local ok, object = tasks.try(within, options.wait == false and options.timeout, client.create, client, wanted)
  if options.replace and core.is_error(object, "AlreadyExists") then return resource.update(manifest, given) end
  if not ok then error(object, 0) end
  local seconds = options.timeout or CREATE_SECONDS
  if options.wait ~= false and not session.dry_run then
    local kind = session.scripts:kind_of(object)
    if kind then
      object = wait_for_job(client, object, kind, seconds)
    elseif object.kind == "CustomResourceDefinition" then -- its kind does not exist before that
      object = client:wait(object, object.metadata.name, { condition = "Established", timeout = seconds }) --[[@as table]]
    end
  end
  return object, id_of(object)
end

--- Waits until that very object is gone. One that is gone already is no error.
---@param kind kflua.Kind
---@param id string
---@param given? kflua.ResourceOptions
---@return boolean existed
function resource.delete(kind, id, given)
  local options, client = begin("delete", given)
  local metadata = tables.dig(resource.read(kind, id, { client = client }), "metadata")
  if not metadata then return false end
  local same = { namespace = metadata.namespace, uid = metadata.uid }
  local ok, err =
    tasks.try(within, options.wait == false and options.timeout, client.delete, client, kind, metadata.name, same)
  if not ok and not core.is_error(err, "NotFound") and not core.is_error(err, "Conflict") then error(err, 0) end
  if options.wait == false or Session.current().dry_run then return true end
  client:wait(kind, metadata.name, tables.merge(same, { deleted = true, timeout = options.timeout or DELETE_SECONDS }))
  return true
end

---@param wanted table
---@param live table
---@return kflua.Change[] changes
---@return kflua.PatchOperation[] patch It holds only for the version that was read.
local function changes_to(wanted, live)
  local ok, before = pcall(core.json.decode, tables.dig(live.metadata, "annotations", KEYS.applied) or "{}")
  if not ok then before = nil end
  local changes = diff.changes(wanted, live, before)
  local patch = tables.map(
    changes,
    function(change) return { op = change.op, path = change.path, value = change.value } end
  )
  patch[#patch + 1] = { op = "replace", path = "/metadata/resourceVersion", value = live.metadata.resourceVersion }
  return changes, patch
end

--- What the user should see: no note of ours, and no secret.
---@param kind string
---@param changes kflua.Change[]
---@return kflua.Change[]
local function presentable(kind, changes)
  return tables.map(core.copy(changes), function(change)
    if change.path == "/metadata/annotations" and type(change.value) == "table" then
      change.value[KEYS.applied] = nil
    end
    if
      change.path:find("kflua~1applied$")
      or change.path == "/metadata/annotations" and core.equal(change.value, core.object())
    then
      return nil
    end
    if kind == "Secret" and change.path:find("^/data") then
      change.value, change.old = change.value and "(hidden)", change.old and "(hidden)"
    end
    return change
  end)
end

--- The API server has no reason code for an immutable field, so only its message tells.
---@param err any
---@return boolean
local function is_immutable(err)
  return core.is_error(err, "Invalid")
    and (err.message:find("immutable") or err.message:find("Forbidden") or err.message:find("may not change")) ~= nil
end

--- The server is asked, by a dry run, whether it would take the change.
---@param manifest table
---@param given? kflua.ResourceOptions
---@return kflua.ResourcePlan
function resource.plan(manifest, given)
  local options, client = begin("plan", given)
  local wanted = normalize(manifest, true)
  local ok, live = tasks.try(read, "plan", wanted, id_of(wanted), given)
  if not ok and not core.is_error(live, "UnknownKind") then error(live, 0) end -- its CRD may be in the same file
  if not (ok and live) then
    require("kflua.session.policy").admit(Session.current():policies(), { wanted })
    local changes = diff.changes(
      wanted,
      { apiVersion = wanted.apiVersion, kind = wanted.kind, metadata = { name = wanted.metadata.name } }
    )
    return { action = "create", kind = wanted.kind, id = id_of(wanted), changes = presentable(wanted.kind, changes) }
  end
  local changes, patch = changes_to(wanted, live)
  local plan = { action = "none", kind = wanted.kind, id = id_of(live), changes = presentable(wanted.kind, changes) }
  if #plan.changes == 0 then return plan end
  local accepted, reply =
    tasks.try(within, options.timeout, client.patch, client, live, live.metadata.name, patch, { dry_run = true })
  if not accepted and not is_immutable(reply) and not core.is_error(reply, "Conflict") then error(reply, 0) end
  if is_immutable(reply) then
    plan.action, plan.reason = "replace", reply.message
  elseif accepted and core.equal(reply, live) then -- the server would rewrite it to what is there
    plan.changes = core.list()
  else
    plan.action = "update"
  end
  return plan
end

--- Changes what differs, if anything does. An immutable field raises "Immutable", unless `replace` is set.
---@param manifest table
---@param given? kflua.ResourceOptions
---@return table object
---@return string id
function resource.update(manifest, given)
  local options, client = begin("update", given)
  local wanted, race = normalize(manifest, true), 0
  while true do
    local live = within(options.timeout, client.get, client, wanted, wanted.metadata.name)
    local changes, patch = changes_to(wanted, live)
    if #presentable(wanted.kind, changes) == 0 then return live, id_of(live) end
    local dry_run = Session.current().dry_run
    if dry_run then
      dry_run:add(wanted)
      return live, id_of(live)
    end
    local ok, reply = tasks.try(within, options.timeout, client.patch, client, live, live.metadata.name, patch)
    race = race + 1
    if ok then return reply, id_of(reply) end
    if is_immutable(reply) then break end
    if not core.is_error(reply, "Conflict") or race == MAX_RACES then error(reply, 0) end
  end
  local title = ("%s %s"):format(wanted.kind, wanted.metadata.name)
  if not options.replace then
    error(core.error("Immutable", title .. " has an immutable field that differs, so it must be replaced"))
  end
  -- The old one is not given up for a new one that would be refused.
  local ok, err = tasks.try(client.create, client, wanted, { dry_run = true })
  if not ok and not core.is_error(err, "AlreadyExists") then error(err, 0) end
  resource.delete(wanted, id_of(wanted), { client = client, timeout = options.timeout })
  return resource.create(manifest, { client = client, timeout = options.timeout, wait = options.wait })
end

return resource
