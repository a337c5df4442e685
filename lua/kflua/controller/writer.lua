--- Carries out a reconciler's plan for one object.
local core = require "kflua.core"
local format = require "kflua.base.format"
local resources = require "kflua.kube.resources"
local shape = require "kflua.kube.shape"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.Write
---@field object table Its kind, place, uid and version.
---@field is_delete? boolean

---@class kflua.Writer
---@field writes kflua.Write[]
---@field is_inherited? boolean This is the first pass over an object that has had a status from an earlier controller.
---@field private backend kflua.Backend
---@field private object table
---@field private sent_events table<string, true> The events that the object has had.
---@field private guard? fun()
---@field private failure? any
local Writer = {}
Writer.__index = Writer

---@param backend kflua.Backend
---@param object table
---@param sent_events table<string, true>
---@param guard? fun()
---@return kflua.Writer
function Writer.new(backend, object, sent_events, guard)
  return setmetatable(
    { backend = backend, object = object, sent_events = sent_events, guard = guard, writes = {} },
    Writer
  )
end

---@private
---@param target table
---@param request table
---@return table
function Writer:send(target, request)
  local resource = resources.by_type(self.backend, target.apiVersion, target.kind)
  request.resource, request.guard = resource, self.guard
  if resource.namespaced then
    request.namespace = target.metadata.namespace or self.object.metadata.namespace or self.backend.namespace
  end
  if request.verb ~= "create" then request.name = target.metadata.name end
  local reply, is_delete = self.backend:request(request), request.verb == "delete"
  if target.kind ~= "Event" then
    local known = target.metadata
    if not is_delete then known = reply.metadata end
    local metadata =
      { namespace = known.namespace, name = known.name, uid = known.uid, resourceVersion = known.resourceVersion }
    table.insert(self.writes, { object = { kind = target.kind, metadata = metadata }, is_delete = is_delete })
  end
  return reply
end

--- An event is named by what it says, so neither a later pass nor a later controller repeats it.
---@param event { type?: string, reason: string, message: string }
---@param is_old? boolean An earlier controller will have sent it.
function Writer:record_event(event, is_old)
  local object, now = self.object, core.time.format()
  local metadata, digest = object.metadata, tables.digest { object.metadata.uid, event.reason, event.message }
  if self.sent_events[digest] then return end
  self.sent_events[digest] = true
  if is_old then return end
  local body = {
    apiVersion = "v1",
    kind = "Event",
    metadata = { name = metadata.name:sub(1, 200) .. "." .. digest },
    involvedObject = {
      apiVersion = object.apiVersion,
      kind = object.kind,
      name = metadata.name,
      namespace = metadata.namespace,
      uid = metadata.uid,
    },
    type = event.type or "Normal",
    reason = event.reason,
    message = format.clip(event.message, 1000),
    source = { component = object.kind:lower() .. "-controller" },
    firstTimestamp = now,
    lastTimestamp = now,
    count = 1,
  }
  tasks.try(self.send, self, body, { verb = "create", body = body, skip_policies = true, metadata_only = true })
end

--- Changes the object's own metadata, if it is still as it was seen.
---@param changes table
function Writer:change_metadata(changes)
  local body = { metadata = tables.merge(changes, { resourceVersion = self.object.metadata.resourceVersion }) }
  self.object = self:send(self.object, { verb = "patch", patch_type = "merge", body = body, skip_policies = true })
end

--- One write that fails does not hold up the others.
---@private
---@param verb string
---@param target table
---@param request table
---@param ignored? string The kind of error that means there was nothing to do.
---@return table? reply
function Writer:attempt(verb, target, request, ignored)
  local ok, reply = tasks.try(self.send, self, target, request)
  local title = ("%s: %s"):format(target.kind:lower(), target.metadata.name)
  if ok then
    if verb == "Create" or verb == "Delete" then
      self:record_event { reason = "Successful" .. verb .. target.kind, message = ("%sd %s"):format(verb, title) }
    end
    return reply
  end
  if ignored and core.is_error(reply, ignored) then return nil end
  self.failure = self.failure or reply
  if not core.is_error(reply, "Conflict") then
    self:record_event {
      type = "Warning",
      reason = "Failed" .. verb .. target.kind,
      message = ("%s: %s"):format(title, tostring(reply)),
    }
  end
  return nil
end

--- Writes the object's own annotations and status. A conflict raises, so the rest of a stale plan is not carried out.
---@param plan kflua.Plan
function Writer:write_status(plan)
  if plan.annotations then self:change_metadata { annotations = plan.annotations } end
  local status = plan.status and shape(plan.status)
  if not status or core.equal(status, self.object.status) then return end
  local body = tables.merge(self.object, { status = status })
  self.object = self:send(body, { verb = "update", subresource = "status", body = body })
end

--- Raises the first failure, once everything has been tried.
---@param plan kflua.Plan
function Writer:act(plan)
  local object = self.object
  -- If an earlier controller left the object as it should be, it has sent these events too.
  local is_unchanged = self.is_inherited
    and not (self.writes[1] or tables.dig(plan.create, 1) or tables.dig(plan.delete, 1))
  for _, event in ipairs(plan.events or {}) do
    self:record_event(event, is_unchanged)
  end
  for _, target in ipairs(plan.delete or {}) do
    local body = { propagationPolicy = "Background", preconditions = { uid = target.metadata.uid } }
    self:attempt("Delete", target, { verb = "delete", body = body, metadata_only = true }, "NotFound")
  end
  local owner =
    { apiVersion = object.apiVersion, kind = object.kind, name = object.metadata.name, uid = object.metadata.uid }
  owner.controller, owner.blockOwnerDeletion = true, true
  for _, target in ipairs(plan.create or {}) do
    local body =
      shape(tables.merge(target, { metadata = tables.merge(target.metadata, { ownerReferences = { owner } }) }))
    self:attempt("Create", body, { verb = "create", body = body })
  end
  for _, target in ipairs(plan.update or {}) do
    local reply = self:attempt("Update", target, { verb = "update", body = shape(target) }, "NotFound")
    if reply and target.status and not core.equal(shape(target.status), reply.status) then
      local body = shape(tables.merge(reply, { status = target.status }))
      self:attempt("Update", target, { verb = "update", subresource = "status", body = body }, "NotFound")
    end
  end
  for _, change in ipairs(plan.annotate or {}) do
    local body = { metadata = { annotations = change.annotations } }
    self:attempt(
      "Update",
      change.object,
      { verb = "patch", patch_type = "merge", body = body, skip_policies = true },
      "NotFound"
    )
  end
  if self.failure then error(self.failure, 0) end
end

return Writer
