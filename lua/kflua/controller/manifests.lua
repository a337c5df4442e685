--- What `kflua controller --print-manifests` prints.
local Session = require "kflua.session"
local naming = require "kflua.record.naming"
local core = require "kflua.core"
local pod_security = require "kflua.session.pod_security"
local tables = require "kflua.base.tables"

local NAME = naming.CONTROLLER
local KINDS = { PyTorchJob = "v1", TFJob = "v1", Experiment = "v1beta1", Trial = "v1beta1", Suggestion = "v1beta1" }
local RBAC = "rbac.authorization.k8s.io"

--- It keeps every field: the controller does the checking.
---@param kind string
---@param version string
---@return table
local function definition(kind, version)
  local plural = kind:lower() .. "s"
  local served = {
    name = version,
    served = true,
    storage = true,
    schema = { openAPIV3Schema = { type = "object", ["x-kubernetes-preserve-unknown-fields"] = true } },
    subresources = { status = core.object() },
    additionalPrinterColumns = {
      { name = "State", type = "string", jsonPath = ".status.conditions[-1:].type" },
      { name = "Age", type = "date", jsonPath = ".metadata.creationTimestamp" },
    },
  }
  return {
    apiVersion = "apiextensions.k8s.io/v1",
    kind = "CustomResourceDefinition",
    metadata = { name = plural .. ".kubeflow.org" },
    spec = {
      group = "kubeflow.org",
      scope = "Namespaced",
      names = { kind = kind, plural = plural },
      versions = { served },
    },
  }
end

---@param group string
---@param resources string
---@param verbs string
---@return table
local function rule(group, resources, verbs)
  return { apiGroups = { group }, resources = core.keys(tables.set(resources)), verbs = core.keys(tables.set(verbs)) }
end

---@param kind "Role"|"ClusterRole"
---@param namespace string
---@param rules table[]
---@return table[]
local function grant(kind, namespace, rules)
  local metadata = { name = NAME }
  if kind == "Role" then metadata.namespace = namespace end
  return {
    { apiVersion = RBAC .. "/v1", kind = kind, metadata = metadata, rules = rules },
    {
      apiVersion = RBAC .. "/v1",
      kind = kind .. "Binding",
      metadata = metadata,
      roleRef = { apiGroup = RBAC, kind = kind, name = NAME },
      subjects = { { kind = "ServiceAccount", name = NAME, namespace = namespace } },
    },
  }
end

---@param options { namespace: string, image: string, arguments: string[] }
---@return table[]
return function(options)
  local list, metadata, own, parts = core.list(), { name = NAME, namespace = options.namespace }, "", ""
  for kind, version in tables.sorted(KINDS) do
    list[#list + 1] = definition(kind, version)
    own, parts =
      ("%s %ss"):format(own, kind:lower()), ("%s %ss/status %ss/finalizers"):format(parts, kind:lower(), kind:lower())
  end
  list[#list + 1] = { apiVersion = "v1", kind = "ServiceAccount", metadata = metadata }
  tables.append(list, grant("Role", options.namespace, { rule("coordination.k8s.io", "leases", "get create update") }))
  tables.append(
    list,
    grant("ClusterRole", options.namespace, {
      rule("kubeflow.org", own, "get list watch create update patch delete"),
      rule("kubeflow.org", parts, "update"),
      rule("", "pods services", "get list watch create delete"),
      rule("batch", "jobs", "get list watch create delete"),
      rule("scheduling.volcano.sh", "podgroups", "get list watch create update delete"),
      rule("scheduling.x-k8s.io", "podgroups", "get list watch create update delete"),
      rule("", "pods/log configmaps", "get"),
      rule("", "events", "create list watch"),
    })
  )
  local container = {
    name = "controller",
    image = options.image,
    command = tables.append({ "kflua", "controller", "--metrics-bind-address", ":8080" }, options.arguments),
    ports = { { name = "metrics", containerPort = 8080 } },
    livenessProbe = { httpGet = { path = "/healthz", port = "metrics" }, timeoutSeconds = 5 },
    resources = { requests = { cpu = "50m", memory = "64Mi" } },
  }
  local labels = { ["app.kubernetes.io/name"] = NAME }
  local template = { metadata = { labels = labels }, spec = { serviceAccountName = NAME, containers = { container } } }
  pod_security.restrict(template.spec, Session.current().settings.run_as_user)
  local spec = { replicas = 1, selector = { matchLabels = labels }, template = template }
  return tables.append(list, { { apiVersion = "apps/v1", kind = "Deployment", metadata = metadata, spec = spec } })
end
