--- The kinds of kubeflow.org/v1, with their names and defaults.
local tables = require "kflua.base.tables"

local frameworks = {
  API_VERSION = "kubeflow.org/v1",
  OPERATOR = "training.kubeflow.org/operator-name",
  JOB_NAME = "training.kubeflow.org/job-name",
  JOB_ROLE = "training.kubeflow.org/job-role",
  REPLICA_TYPE = "training.kubeflow.org/replica-type",
  REPLICA_INDEX = "training.kubeflow.org/replica-index",
}

---@class kflua.Framework
---@field name string Its main container's too, but for MPI.
---@field field string Of the spec, which holds the replicas.
---@field types string[]
---@field port_name? string
---@field port? integer
---@field restart? string

-- stylua: ignore
---@type table<string, kflua.Framework>
frameworks.of = {
  PyTorchJob = { name = "pytorch", field = "pytorchReplicaSpecs", types = { "Master", "Worker" },
    port_name = "pytorchjob-port", port = 23456, restart = "OnFailure" },
  TFJob = { name = "tensorflow", field = "tfReplicaSpecs", types = { "Chief", "Evaluator", "Master", "PS", "Worker" },
    port_name = "tfjob-port", port = 2222 },
  XGBoostJob = { name = "xgboost", field = "xgbReplicaSpecs", types = { "Master", "Worker" } },
  JAXJob = { name = "jax", field = "jaxReplicaSpecs", types = { "Worker" } },
  PaddleJob = { name = "paddle", field = "paddleReplicaSpecs", types = { "Master", "Worker" } },
  MPIJob = { name = "mpi", field = "mpiReplicaSpecs", types = { "Launcher", "Worker" } },
}

---@class kflua.Replicas
---@field type string
---@field role string The type in lower case.
---@field count integer
---@field restart string
---@field template table
---@field port integer

--- A valid job's replicas, with their defaults: a list, in which each is also found by its role.
---@param job table
---@return kflua.Replicas[]|table<string, kflua.Replicas>
---@return integer total Of pods.
function frameworks.replicas(job)
  local framework, list, total = frameworks.of[job.kind], {}, 0
  for _, type in ipairs(framework.types) do
    for key, spec in pairs(job.spec[framework.field]) do
      if key:lower() == type:lower() then
        local main = tables.named(spec.template.spec.containers, framework.name)
        local replicas = {
          type = type,
          role = type:lower(),
          count = spec.replicas or 1,
          restart = spec.restartPolicy or framework.restart or "Never",
          template = spec.template,
          port = tables.dig(tables.named(tables.dig(main, "ports"), framework.port_name), "containerPort")
            or framework.port,
        }
        list[#list + 1], list[replicas.role], total = replicas, replicas, total + replicas.count
      end
    end
  end
  return list, total
end

return frameworks
