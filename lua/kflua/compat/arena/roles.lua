--- The roles that Arena's flags give a job of each kind.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local tables = require "kflua.base.tables"

---@type table<string, fun(values: table, problems: string[]): kflua.ArenaRole[], table, table?>
local roles = {}

function roles.PyTorchJob(values, problems)
  if values.workers < 1 then problems[#problems + 1] = "--workers: it counts the master, so it must be at least 1" end
  local processes = values.nproc_per_node
  if processes and not (processes:find("^[1-9]%d*$") or tables.set("auto cpu gpu")[processes]) then
    problems[#problems + 1], processes = "--nproc-per-node: it must be auto, cpu, gpu or a number", nil
  end
  local master = values.name .. "-master-0"
  local shared = {
    image = values.image,
    gpus = values.gpus,
    requests = { cpu = values.cpu, memory = values.memory },
    env = { MASTER_ADDR = values.rdma and master },
  }
  return {
    tables.merge(shared, { type = "Master", count = 1, restart = "Never", labels = { ["master-pod-name"] = master } }),
    tables.merge(shared, { type = "Worker", count = values.workers - 1, restart = "OnFailure" }),
  }, { nprocPerNode = processes }
end

---@param values table
---@param role string
---@return table?
local function affinity(values, role)
  local policy = values[role .. "_affinity_policy"]
  if (policy or "none") == "none" or values.ps == 0 then return nil end
  local labels = { [frameworks.JOB_NAME] = values.name, [frameworks.REPLICA_TYPE] = role }
  local term = { topologyKey = "kubernetes.io/hostname", labelSelector = { matchLabels = labels } }
  local rule = values[role .. "_affinity_constraint"] == "required"
      and { requiredDuringSchedulingIgnoredDuringExecution = { term } }
    or { preferredDuringSchedulingIgnoredDuringExecution = { { weight = 100, podAffinityTerm = term } } }
  return { [policy == "spread" and "podAntiAffinity" or "podAffinity"] = rule }
end

--- On the node's own network, two jobs cannot both have the default port.
---@param values table
---@param role string
---@return table[]?
local function ports(values, role)
  local port = values[role .. "_port"] ~= 0 and values[role .. "_port"]
    or values.hostNetwork and 20000 + tonumber(core.sha256(values.name .. "/" .. role):sub(1, 8), 16) % 10000
  return port and { { name = "tfjob-port", containerPort = port } } or nil
end

function roles.TFJob(values, problems)
  local is_alone = values.workers == 1 and values.ps == 0
  local has_chief = values.chief or is_alone
  if values.workers == 0 and not has_chief then problems[#problems + 1] = "--workers: 0 needs --chief" end
  local function role(type, count)
    local name = type:lower()
    return {
      type = type,
      count = count,
      restart = (values.retry > 0 or type == "Worker" and has_chief) and "OnFailure" or "Never",
      image = values[name == "ps" and "ps_image" or "worker_image"] or values.image,
      gpus = name == "ps" and values.ps_gpus or values.gpus,
      requests = { cpu = values[name .. "_cpu"], memory = values[name .. "_memory"] },
      limits = { cpu = values[name .. "_cpu_limit"], memory = values[name .. "_memory_limit"] },
      selector = values[name .. "_selector"],
      ports = ports(values, name),
      affinity = affinity(values, name),
    }
  end
  local chief = role("Chief", has_chief and 1 or 0)
  if is_alone then -- the one worker has become the chief
    local worker = role("Worker", 1)
    chief.requests, chief.limits =
      tables.merge(worker.requests, chief.requests), tables.merge(worker.limits, chief.limits)
    chief.selector = tables.unless_empty(chief.selector) or worker.selector
  end
  return {
    chief,
    role("Worker", is_alone and 0 or values.workers),
    role("PS", values.ps),
    role("Evaluator", values.evaluator and 1 or 0),
  }, { successPolicy = values.success_policy == "AllWorkers" and "AllWorkers" or nil }, {
    ["arena.kubeflow.org/disable-tf-config"] = is_alone and "true" or nil,
    ["job-role-sequence"] = values.role_sequence,
    [KEYS.start_timeout] = (values.starting_timeout or 0) > 0 and tostring(values.starting_timeout) or nil,
  }
end

return roles
