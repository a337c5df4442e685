--- Gives each bare `{}` in a manifest the type that its field has.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

--- For where there is no schema to ask.
local LIST_FIELDS = tables.set [[
  accessModes add apiGroups args command conditions containers drop env envFrom ephemeralContainers externalIPs
  finalizers hostAliases hostnames httpHeaders imagePullSecrets initContainers items matchExpressions matchFields
  nameservers nodeSelectorTerms ownerReferences ports readinessGates resourceClaims resourceNames rules
  schedulingGates searches secrets sources subjects supplementalGroups sysctls tolerations
  topologySpreadConstraints values verbs volumeDevices volumeMounts volumes
]]

---@param schemas? table
---@param schema? table
---@return table?
local function resolve(schemas, schema)
  local reference = tables.dig(schema, "$ref") or tables.dig(schema, "allOf", 1, "$ref")
  return reference and tables.dig(schemas, reference:match("[^/]*$")) or schema
end

---@param schemas? table
---@param resource kflua.Resource
---@return table?
local function schema_of(schemas, resource)
  for _, schema in pairs(schemas or {}) do
    for _, served in ipairs(schema["x-kubernetes-group-version-kind"] or {}) do
      if served.kind == resource.kind and served.group == resource.group and served.version == resource.version then
        return schema
      end
    end
  end
end

---@param value table
---@param key any
---@param schemas? table
---@param schema? table
local function mark(value, key, schemas, schema)
  schema = resolve(schemas, schema)
  if core.shape(value) == "bare" then
    local declared = schema and schema.type
    return (declared == "array" or not declared and LIST_FIELDS[key]) and core.list(value) or core.object(value)
  end
  for field, child in pairs(value) do
    if type(child) == "table" then
      local of_child = schema
        and (schema.items or tables.dig(schema, "properties", field) or schema.additionalProperties)
      mark(child, field, schemas, type(of_child) == "table" and of_child or nil)
    end
  end
end

--- The object itself if it has no bare table, else a copy.
---@param object table
---@param backend? kflua.Backend
---@param resource? kflua.Resource
---@return table
return function(object, backend, resource)
  if not core.has_bare(object) then return object end
  local schemas = backend and resource and backend:schemas_of(resource)
  object = core.copy(object)
  mark(object, nil, schemas, resource and schema_of(schemas, resource))
  return object
end
