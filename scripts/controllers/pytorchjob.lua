--- PyTorchJob, as Kubeflow's training operator runs it. Everything here is pure.
local kf = require "kflua"

local AWAIT_MASTER = [[
for try in $(seq 100); do
  nslookup "$1" 2>&1 | grep -q '^Name:' && exit 0
  echo "waiting for $1" && sleep 2
done
exit 1]]

---@param member kflua.Member
---@param add fun(name: string, value: any)
local function elastic_env(member, add)
  local policy, worker = member.job.spec.elasticPolicy, member.replicas.worker
  local least = policy.minReplicas or policy.maxReplicas or worker.count
  local settings = {}
  for i, setting in ipairs(policy.rdzvConf or {}) do
    settings[i] = ("%s=%s"):format(setting.key, setting.value)
  end
  add(
    "PET_RDZV_ENDPOINT",
    ("%s:%d"):format(policy.rdzvHost or member.job.metadata.name .. "-worker-0", policy.rdzvPort or worker.port)
  )
  add("PET_RDZV_BACKEND", policy.rdzvBackend or "c10d")
  add("PET_NNODES", ("%d:%d"):format(least, policy.maxReplicas or least))
  add("PET_MAX_RESTARTS", policy.maxRestarts)
  add("PET_NPROC_PER_NODE", policy.nProcPerNode)
  add("PET_RDZV_ID", policy.rdzvId)
  add("PET_RDZV_CONF", settings[1] and table.concat(settings, ","))
  add("PET_STANDALONE", policy.standalone and "" or nil)
end

---@param member kflua.Member
---@return table[]
local function env(member)
  local spec, master, list = member.job.spec, member.replicas.master, {}
  local function add(name, value) list[#list + 1] = value and { name = name, value = tostring(value) } end
  local processes = spec.nprocPerNode or not (spec.elasticPolicy or {}).nProcPerNode and "auto" or nil
  add("PYTHONUNBUFFERED", 1)
  if master then
    local address, rank = member.job.metadata.name .. "-master-0", member.own == master and 0 or member.index + 1
    add("MASTER_PORT", master.port)
    add("PET_MASTER_PORT", master.port)
    add("MASTER_ADDR", address)
    add("PET_MASTER_ADDR", address)
    add("WORLD_SIZE", member.total * (tonumber(processes) or 1))
    add("RANK", rank)
    add("PET_NODE_RANK", rank)
  end
  add("PET_NPROC_PER_NODE", processes)
  if spec.elasticPolicy then
    elastic_env(member, add)
  else
    add("PET_NNODES", member.total)
  end
  return list
end

return kf.training.controller {
  kind = "PyTorchJob",
  lead = function(replicas) return replicas.master or replicas.worker end,
  is_done = function(job, lead, _, count) return count >= (job.spec.elasticPolicy and 1 or lead.count) end,
  prepare = function(pod, member)
    local variables = env(member)
    for _, container in ipairs(pod.spec.containers) do
      container.env = table.move(variables, 1, #variables, #(container.env or {}) + 1, container.env or {})
    end
    if not member.replicas.master or member.own.role == "master" then return end
    pod.spec.initContainers = pod.spec.initContainers or {}
    table.insert(pod.spec.initContainers, {
      name = "init-pytorch",
      image = member.settings.init_image or "alpine:3.10",
      imagePullPolicy = "IfNotPresent",
      command = { "sh", "-c", AWAIT_MASTER, "sh", member.job.metadata.name .. "-master-0" },
      resources = { requests = { cpu = "50m", memory = "10Mi" }, limits = { cpu = "100m", memory = "20Mi" } },
    })
  end,
}
