--- Training with nothing installed: an Indexed Job for each role, behind one headless Service.
local KEYS = require "kflua.base.labels"
local attempt_status = require "kflua.record.attempt_status"
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local pod = require "kflua.engine.step.pod"
local tables = require "kflua.base.tables"
local training_env = require "kflua.steps.training.env"

local group = {}

local OWN_INDEX = { fieldRef = { fieldPath = "metadata.annotations['batch.kubernetes.io/job-completion-index']" } }

---@class kflua.Role
---@field name string
---@field count integer
---@field port? integer
---@field rank? integer Of a PyTorch role that is one pod among others.
---@field template fun(attempt: kflua.Attempt, env: table[]): table

---@class kflua.Group
---@field kind "PyTorchJob"|"TFJob"
---@field roles kflua.Role[]
---@field deciding string The role whose success is the group's.
---@field processes? string For each node.

---@alias kflua.Locate fun(role: kflua.Role, index: integer): string, integer

---@param self kflua.Group
---@return integer
local function size_of(self)
  local size = 0
  for _, role in ipairs(self.roles) do
    size = size + role.count
  end
  return size
end

---@param self kflua.Group
---@param role kflua.Role
---@param locate kflua.Locate
---@return table[]
local function pytorch_variables(self, role, locate)
  local host, port = locate(self.roles[1], 0)
  local variables = training_env.pytorch {
    master = { host = host, port = port },
    rank = role.rank or "$(KFLUA_INDEX)",
    nodes = size_of(self),
    processes = self.processes or "auto",
  }
  table.sort(variables, function(a, b) return a.name < b.name end)
  return variables
end

---@param self kflua.Group
---@param role kflua.Role
---@param locate kflua.Locate
---@return table[]
local function tensorflow_variables(self, role, locate)
  if size_of(self) == 1 then return {} end
  local cluster = {}
  for _, each in ipairs(self.roles) do
    cluster[each.name] = {}
    for index = 0, each.count - 1 do
      cluster[each.name][index + 1] = ("%s:%d"):format(locate(each, index))
    end
  end
  return { { name = "TF_CONFIG", value = training_env.tf_config(cluster, role.name, "$(KFLUA_INDEX)") } }
end

local VARIABLES = { PyTorchJob = pytorch_variables, TFJob = tensorflow_variables }

---@param self kflua.Group
---@param attempt kflua.Attempt
---@return table[]
local function manifests(self, attempt)
  local backend, service = attempt.context.owner:backend(), attempt.key
  local function locate(role, index)
    return backend:peer(
      service,
      ("%s-%s-%d"):format(service, role.name, index),
      role.port or frameworks.of[self.kind].port --[[@as integer]]
    )
  end
  local spec = { clusterIP = "None", publishNotReadyAddresses = true, selector = { [KEYS.attempt_name] = attempt.key } }
  local list = { { apiVersion = "v1", kind = "Service", metadata = pod.metadata(attempt, service), spec = spec } }
  local gpus, total = {}, 0
  for _, role in ipairs(self.roles) do
    local env = { { name = "KFLUA_INDEX", valueFrom = OWN_INDEX }, { name = "KFLUA_ROLE", value = role.name } }
    tables.append(env, VARIABLES[self.kind](self, role, locate))
    local template = role.template(attempt, env)
    local metadata = pod.metadata(attempt, service .. "-" .. role.name, { [KEYS.role] = role.name })
    metadata.annotations = tables.merge(metadata.annotations, { [KEYS.gang] = tostring(size_of(self)) })
    template.spec.subdomain, template.spec.restartPolicy = service, "Never"
    list[#list + 1] =
      pod.job(metadata, template, { completionMode = "Indexed", completions = role.count, parallelism = role.count })
    gpus[#list] = role.count * require("kflua.kube.pods").gpus(template.spec)
    total = total + gpus[#list]
  end
  for i, own in pairs(gpus) do -- a policy sees one Job at a time
    if total > own then list[i].metadata.annotations[KEYS.other_gpus] = tostring(total - own) end
  end
  return list
end

---@param self kflua.Group
---@param name string The step's.
---@return kflua.Workload
function group.workload(self, name)
  local counts = {}
  for _, role in ipairs(self.roles) do
    counts[role.name] = role.count
  end
  return {
    manifests = function(attempt) return manifests(self, attempt) end,
    status = attempt_status.group(counts, self.deciding),
    label = function(member) return name .. "/" .. attempt_status.member_name(member) end,
    is_lead = function(member) return attempt_status.member_name(member) == self.deciding .. "-0" end,
    pods = size_of(self),
  }
end

---@param job table
---@param replicas kflua.Replicas
---@param changes? table
---@return kflua.Role
local function role_of(job, replicas, changes)
  local main = frameworks.of[job.kind].name
  local function template(_, env)
    local copy = core.patch.merge(replicas.template, { metadata = { annotations = { [KEYS.main] = main } } })
    local container = tables.named(copy.spec.containers, main) --[[@as table]]
    local own = tables.filter(container.env, function(variable) return not tables.named(env, variable.name) end)
    container.env = tables.append(tables.append({ { name = "PYTHONUNBUFFERED", value = "1" } }, env), own)
    return copy
  end
  return tables.merge(
    { name = replicas.role, count = replicas.count, port = replicas.port, template = template },
    changes
  )
end

--- The group that does what a valid PyTorchJob or TFJob describes.
---@param job table
---@return kflua.Group
function group.of_manifest(job)
  local replicas, total = frameworks.replicas(job)
  local roles = tables.map(replicas, function(each)
    if each.count > 0 then return role_of(job, each) end
  end)
  local master, worker = replicas.master, replicas.worker
  if job.kind == "PyTorchJob" and master and worker then
    if core.equal(master.template.spec, worker.template.spec) then
      roles = { role_of(job, worker, { count = total, port = master.port }) }
    else -- an Indexed Job cannot count from 1
      roles[1].rank = 0
      for rank = 1, worker.count do
        roles[rank + 1] = role_of(job, worker, { name = "rank" .. rank, count = 1, rank = rank })
      end
    end
  end
  local deciding = tables.named(roles, "chief")
    or tables.named(roles, "master")
    or tables.named(roles, "worker")
    or roles[1]
  return { kind = job.kind, roles = roles, deciding = deciding.name, processes = job.spec.nprocPerNode }
end

return group
