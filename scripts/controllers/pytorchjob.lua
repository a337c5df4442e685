--- PyTorchJob, as Kubeflow's training operator runs it. Everything here is pure.
local kf = require "kflua"

local AWAIT_MASTER = [[
for try in $(seq 100); do
  nslookup "$1" 2>&1 | grep -q '^Name:' && exit 0
  echo "waiting for $1" && sleep 2
done
exit 1]]

---@param member kflua.Member
---@param list table[] It is changed.
local function add_elastic_env(member, list)
  local function add(name, value)
    if value then table.insert(list, { name = name, value = tostring(value) }) end
  end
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
  if settings[1] then add("PET_RDZV_CONF", table.concat(settings, ",")) end
  if policy.standalone then add("PET_STANDALONE", "") end
end

---@param member kflua.Member
---@return table[]
local function env(member)
  local spec, master = member.job.spec, member.replicas.master
  local node = { rank = 0, nodes = member.total, processes = spec.nprocPerNode, is_elastic = spec.elasticPolicy ~= nil }
  if master then node.master = { host = member.job.metadata.name .. "-master-0", port = master.port } end
  if member.own ~= master then node.rank = member.index + 1 end
  if not (node.processes or node.is_elastic and spec.elasticPolicy.nProcPerNode) then node.processes = "auto" end
  local list = kf.training.pytorch_env(node)
  table.insert(list, 1, { name = "PYTHONUNBUFFERED", value = "1" })
  if node.is_elastic then add_elastic_env(member, list) end
  return list
end

return kf.training.controller {
  kind = "PyTorchJob",
  lead = function(replicas) return replicas.master or replicas.worker end,
  is_done = function(job, lead, _, count)
    if job.spec.elasticPolicy then return count >= 1 end
    return count >= lead.count
  end,
  prepare = function(pod, member)
    local variables = env(member)
    for _, container in ipairs(pod.spec.containers) do
      container.env = table.move(variables, 1, #variables, #(container.env or {}) + 1, container.env or {})
    end
    if not member.replicas.master or member.own.role == "master" then return end
    pod.spec.initContainers = pod.spec.initContainers or {}
    local security = pod.spec.containers[1].securityContext -- a pod that passes the level "restricted" must still do so
    if type(security) ~= "table" or security.allowPrivilegeEscalation ~= false then security = nil end
    table.insert(pod.spec.initContainers, {
      name = "init-pytorch",
      image = member.settings.init_image or "alpine:3.10",
      imagePullPolicy = "IfNotPresent",
      securityContext = security,
      command = { "sh", "-c", AWAIT_MASTER, "sh", member.job.metadata.name .. "-master-0" },
      resources = { requests = { cpu = "50m", memory = "10Mi" }, limits = { cpu = "100m", memory = "20Mi" } },
    })
  end,
}
