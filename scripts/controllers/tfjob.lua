--- TFJob, as Kubeflow's training operator runs it. Everything here is pure.
local kf = require "kflua"

---@param member kflua.Member
---@return table<string, string[]>
local function addresses(member)
  local job, domain, cluster = member.job.metadata, member.settings.cluster_domain, {}
  for _, replicas in ipairs(member.replicas) do
    cluster[replicas.role] = kf.list()
    for index = 0, replicas.count - 1 do
      local host = ("%s-%s-%d.%s.svc%s"):format(
        job.name,
        replicas.role,
        index,
        job.namespace,
        domain and "." .. domain or ""
      )
      cluster[replicas.role][index + 1] = host .. ":" .. replicas.port
    end
  end
  return cluster
end

---@param member kflua.Member
---@return string
local function tf_config(member)
  local cluster, role, index = addresses(member), member.own.role, member.index
  local task = ('"task":{"type":"%s","index":%d}'):format(role, index)
  if not member.job.spec.enableDynamicWorker then
    return ('{"cluster":%s,%s,"environment":"cloud"}'):format(kf.json.encode(cluster, { sorted = true }), task)
  end
  -- Each knows only of itself and of the parameter servers, so that workers can come and go.
  local own = cluster[role][index + 1]
  local workers = role == "worker" and kf.json.encode { [tostring(index)] = own } or "{}"
  local servers = role == "worker" and (cluster.ps or kf.null) or kf.list { role == "ps" and own or nil }
  return ('{"cluster":{"worker":%s,"ps":%s},%s}'):format(workers, kf.json.encode(servers), task)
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
    for _, container in ipairs(member.total > 1 and pod.spec.containers or {}) do
      if container.name == "tensorflow" then
        container.env = container.env or {}
        table.insert(container.env, { name = "TF_CONFIG", value = tf_config(member) })
      end
    end
  end,
}
