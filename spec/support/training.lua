--- Training jobs for specs.
local tables = require "kflua.base.tables"

local FIELDS = { PyTorchJob = { "pytorchReplicaSpecs", "pytorch" }, TFJob = { "tfReplicaSpecs", "tensorflow" } }

--- `roles` has, for each type, `{ replicas, script, restartPolicy }`.
return function(kind, name, roles, spec)
  local specs = {}
  for type, role in pairs(roles) do
    local container =
      { name = FIELDS[kind][2], image = "localhost/busybox:1", command = { "sh", "-c", role[2] or "true" } }
    local pod = { containers = { container }, terminationGracePeriodSeconds = 0, nodeSelector = role.nodeSelector }
    specs[type] = { replicas = role[1], restartPolicy = role[3], template = { spec = pod } }
  end
  return {
    apiVersion = "kubeflow.org/v1",
    kind = kind,
    metadata = { name = name },
    spec = tables.merge(spec, { [FIELDS[kind][1]] = specs }),
  }
end
