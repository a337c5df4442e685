--- TFJob, as Kubeflow's training operator runs it. Everything here is pure.
local kf = require "kflua"

---@param member kflua.Member
---@return table<string, string[]>
local function addresses(member)
  local job, domain, cluster = member.job.metadata, member.settings.cluster_domain, {}
  for _, replicas in ipairs(member.replicas) do
    cluster[replicas.role] = kf.list()
    for index = 0, replicas.count - 1 do
      local host = ("%s-%s-%d.%s.svc"):format(job.name, replicas.role, index, job.namespace)
      if domain then host = host .. "." .. domain end
      cluster[replicas.role][index + 1] = host .. ":" .. replicas.port
    end
  end
  return cluster
end

---@param member kflua.Member
---@return string
local function tf_config(member)
  local cluster, role, index = addresses(member), member.own.role, member.index
  if not member.job.spec.enableDynamicWorker then return kf.training.tf_config(cluster, role, index) end
  -- Each knows only of itself and of the parameter servers, so that workers can come and go.
  local own, workers, servers = cluster[role][index + 1], "{}", kf.list()
  if role == "worker" then
    workers, servers = kf.json.encode { [tostring(index)] = own }, cluster.ps or kf.null
  elseif role == "ps" then
    servers = kf.list { own }
  end
  local config = '{"cluster":{"worker":%s,"ps":%s},"task":{"type":"%s","index":%d}}'
  return config:format(workers, kf.json.encode(servers), role, index)
end

return kf.training.controller {
  kind = "TFJob",
  lead = function(replicas) return replicas.chief or replicas.master or replicas.worker end,
  is_done = function(job, lead, succeeded, count)
    local first_is_enough = lead.role == "worker" and job.spec.successPolicy ~= "AllWorkers"
    return count > 0 and count >= lead.count or first_is_enough and succeeded[0] == true
  end,
  is_expendable = function(job, replicas) return job.spec.enableDynamicWorker == true and replicas.role == "worker" end,
  prepare = function(pod, member)
    if member.total == 1 then return end
    for _, container in ipairs(pod.spec.containers) do
      if container.name == "tensorflow" then
        container.env = container.env or {}
        table.insert(container.env, { name = "TF_CONFIG", value = tf_config(member) })
      end
    end
  end,
}
