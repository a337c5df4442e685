--- Fills in what the Pod Security level "restricted" asks of a pod. What a pod says itself stays. This is pure.
local core = require "kflua.core"
local pods = require "kflua.kube.pods"
local tables = require "kflua.base.tables"

local pod_security = {}

local DEFAULT_USER = 65532

---@param value any A field of a manifest.
---@return table
local function fields_of(value)
  if core.shape(value) == "scalar" then return {} end
  return value
end

---@param container table It is changed.
local function restrict_container(container)
  local context = tables.merge({ allowPrivilegeEscalation = false }, fields_of(container.securityContext))
  -- The server calls a privileged container that cannot escalate invalid, which would hide the real objection.
  if context.privileged == true then return end
  context.capabilities = tables.merge(fields_of(context.capabilities), { drop = { "ALL" } })
  container.securityContext = context
end

--- Most images would run as root, which the kubelet then refuses. So a user is named, unless the settings say not to.
---@param spec table A pod's. It is changed.
---@param user? integer|"image"
function pod_security.restrict(spec, user)
  local context = { runAsNonRoot = true, seccompProfile = { type = "RuntimeDefault" } }
  if user ~= "image" then context.runAsUser = user or DEFAULT_USER end
  spec.securityContext = tables.merge(context, fields_of(spec.securityContext))
  for _, list in ipairs { "initContainers", "containers" } do
    for _, container in ipairs(fields_of(spec[list])) do
      restrict_container(container)
    end
  end
end

--- A copy of the manifests, with each of their pods restricted.
---@param manifests table[]
---@param user? integer|"image"
---@return table[]
function pod_security.restrict_all(manifests, user)
  manifests = core.copy(manifests)
  for _, manifest in ipairs(manifests) do
    for _, use in ipairs(pods.find(manifest)) do
      pod_security.restrict(use.spec, user)
    end
  end
  return manifests
end

return pod_security
