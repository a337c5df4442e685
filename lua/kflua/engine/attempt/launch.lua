--- Creates an attempt's objects. A create can be repeated, and waits where a quota is full.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local pod_status = require "kflua.kube.pod_status"
local resources = require "kflua.kube.resources"
local shape = require "kflua.kube.shape"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local FIRST_BACKOFF, MAX_BACKOFF = 0.25, 20

---@param message string
local function give_up(message) error(core.error("Refused", message)) end

--- The object that has our name, if it is this attempt's. One of an earlier attempt is cleared away.
---@param attempt kflua.Attempt
---@param request kflua.Request
---@return table?
local function reclaim(attempt, request)
  local run, name = attempt.step.run, request.body.metadata.name
  local place = { resource = request.resource, namespace = request.namespace, name = name }
  local ok, existing = tasks.try(run.request, run, tables.merge(place, { verb = "get" }))
  if not ok then return not core.is_error(existing, "NotFound") and error(existing, 0) or nil end
  local labels, owner = existing.metadata.labels or {}, tables.dig(existing.metadata, "ownerReferences", 1, "uid")
  if labels[KEYS.run] ~= run.id then
    give_up(("a %s named %s exists, and is not this run's"):format(existing.kind, name))
  end
  if
    labels[KEYS.attempt_name] == attempt.key
    and owner == tables.dig(request.body.metadata, "ownerReferences", 1, "uid")
  then
    return existing
  end
  run:request(tables.merge(place, { verb = "delete", body = { propagationPolicy = "Foreground" } }))
  run:session():client():wait(existing, name, { deleted = true, uid = existing.metadata.uid })
end

---@param attempt kflua.Attempt
---@param request kflua.Request
---@return table? object Nil if it should be tried again.
---@return kflua.AttemptStatus? wait
local function try(attempt, request)
  local run = attempt.step.run
  local ok, reply = tasks.try(run.request, run, request)
  if ok then return reply end
  local kind = core.is_error(reply) and reply.kind
  if kind == "AlreadyExists" then
    local existing = reclaim(attempt, request)
    attempt.is_old = attempt.is_old or existing ~= nil
    return existing
  elseif kind == "Conflict" then -- over the quota's own bookkeeping
    return nil
  elseif kind == "Forbidden" and reply.status then
    local wait = pod_status.of_refusal(reply.message)
    if wait.reason == "Quota" then return nil, wait end
    give_up(wait.message --[[@as string]])
  elseif kind and reply.status and reply.status ~= 401 and (reply.status < 500 or reply.message:find("too large")) then
    give_up(reply.message)
  end
  error(reply, 0)
end

--- Only one attempt of a step knocks at a full quota; the others queue behind it.
---@param attempt kflua.Attempt
---@param request kflua.Request
---@param report fun(status: kflua.Status)
---@return table
local function create(attempt, request, report)
  local step = attempt.step
  local object, wait
  if not step.quota_wait then
    object, wait = try(attempt, request)
    if object then return object end
  end
  if wait or step.quota_wait then report(wait or step.quota_wait) end
  local _ <close> = step.quota_turn:take(1)
  local _ <close> = tables.closer(function() step.quota_wait = nil end)
  local backoff = FIRST_BACKOFF
  while true do
    if wait then
      step.quota_wait = wait
      report(wait)
      backoff = step.run.freed:wait(backoff * tasks.jitter()) and FIRST_BACKOFF or math.min(2 * backoff, MAX_BACKOFF)
    end
    object, wait = try(attempt, request)
    if object then return object end
  end
end

--- Raises "Refused" for what waiting cannot cure.
---@param attempt kflua.Attempt Its `places` and `objects` are filled in.
---@param report fun(status: kflua.Status)
return function(attempt, report)
  local run = attempt.step.run
  local backend = run:backend()
  for _, manifest in ipairs(attempt.manifests) do
    local resource = resources.by_type(backend, manifest.apiVersion, manifest.kind)
    local namespace = manifest.metadata.namespace or backend.namespace
    -- Noted first: if this is cancelled on its way, the object may be there all the same.
    attempt.places[#attempt.places + 1] = { resource = resource, namespace = namespace, name = manifest.metadata.name }
    local request =
      { verb = "create", resource = resource, namespace = namespace, body = shape(manifest, backend, resource) }
    request.status_only = resource.kind == "Pod"
    local ok, object = tasks.try(create, attempt, request, report)
    if core.is_error(object, "Refused") then attempt.places[#attempt.places] = nil end
    attempt.objects[#attempt.objects + 1] = tasks.unwrap(ok, object)
  end
end
