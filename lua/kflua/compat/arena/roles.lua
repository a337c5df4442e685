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
  local rule = { preferredDuringSchedulingIgnoredDuringExecution = { { weight = 100, podAffinityTerm = term } } }
  if values[role .. "_affinity_constraint"] == "required" then
    rule = { requiredDuringSchedulingIgnoredDuringExecution = { term } }
  end
  if policy == "spread" then return { podAntiAffinity = rule } end
  return { podAffinity = rule }
end

--- On the node's own network, two jobs cannot both have the default port.
---@param values table
---@param role string
---@return table[]?
local function ports(values, role)
  local port = values[role .. "_port"] or 0
  if port == 0 and values.hostNetwork then
    port = 20000 + tonumber(core.sha256(values.name .. "/" .. role):sub(1, 8), 16) % 10000
  end
  if port == 0 then return nil end
  return { { name = "tfjob-port", containerPort = port } }
end

function roles.TFJob(values, problems)
  local is_standalone = values.workers == 1 and values.ps == 0
  local has_chief = values.chief or is_standalone
  if values.workers == 0 and not has_chief then problems[#problems + 1] = "--workers: 0 needs --chief" end
  local function role(type, count)
    local name, restart, image, gpus = type:lower(), "Never", values.worker_image, values.gpus
    if values.retry > 0 or type == "Worker" and has_chief then restart = "OnFailure" end
    if type == "PS" then
      image, gpus = values.ps_image, values.ps_gpus
    end
    return {
      type = type,
      count = count,
      restart = restart,
      image = image or values.image,
      gpus = gpus,
      requests = { cpu = values[name .. "_cpu"], memory = values[name .. "_memory"] },
      limits = { cpu = values[name .. "_cpu_limit"], memory = values[name .. "_memory_limit"] },
      selector = values[name .. "_selector"],
      ports = ports(values, name),
      affinity = affinity(values, name),
    }
  end
  local chief, worker, evaluator = role("Chief", 0), role("Worker", values.workers), role("Evaluator", 0)
  local spec, annotations = {}, { ["job-role-sequence"] = values.role_sequence }
  if has_chief then chief.count = 1 end
  if values.evaluator then evaluator.count = 1 end
  if is_standalone then -- the one worker becomes the chief
    chief.requests, chief.limits =
      tables.merge(worker.requests, chief.requests), tables.merge(worker.limits, chief.limits)
    chief.selector = tables.unless_empty(chief.selector) or worker.selector
    worker.count = 0
    annotations["arena.kubeflow.org/disable-tf-config"] = "true"
  end
  if values.success_policy == "AllWorkers" then spec.successPolicy = "AllWorkers" end
  if (values.starting_timeout or 0) > 0 then annotations[KEYS.start_timeout] = tostring(values.starting_timeout) end
  return { chief, worker, role("PS", values.ps), evaluator }, spec, annotations
end

return roles
