--- What is wrong with a training job.
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local names = require "kflua.kube.names"
local tables = require "kflua.base.tables"

local dig = tables.dig

local MOVED = { "cleanPodPolicy", "ttlSecondsAfterFinished", "activeDeadlineSeconds", "backoffLimit" }
local NEEDS_ONE = { XGBoostJob = "Master", MPIJob = "Launcher" }

---@alias kflua.Complain fun(message: string, ...: any)

---@param complain kflua.Complain
---@param field string
---@param value any
---@param allowed string
local function need_one_of(complain, field, value, allowed)
  if value ~= nil and value ~= "" and not tables.set(allowed)[value] then
    complain("%s: '%s' is not one of %s", field, value, allowed:gsub(" ", ", "))
  end
end

---@param complain kflua.Complain
---@param field string
---@param value any
---@param least integer
local function need_count(complain, field, value, least)
  if value ~= nil and (math.type(value) ~= "integer" or value < least) then
    complain("%s: it must be a whole number, at least %d", field, least)
  end
end

---@param complain kflua.Complain
---@param job table
---@param type string
---@param spec any
local function check_replicas(complain, job, type, spec)
  local framework = frameworks.of[job.kind]
  local field, count = ("spec.%s.%s"):format(framework.field, type), dig(spec, "replicas")
  local least = 0
  if job.kind == "PyTorchJob" then least = 1 end
  need_count(complain, field .. ".replicas", count, least)
  need_one_of(complain, field .. ".restartPolicy", dig(spec, "restartPolicy"), "Always OnFailure Never ExitCode")
  local is_single = type == NEEDS_ONE[job.kind] or type == "Master" and job.kind == "PyTorchJob"
  if is_single and (count or 1) ~= 1 then complain("%s.replicas: it must be 1", field) end

  local containers = dig(spec, "template", "spec", "containers")
  if core.shape(containers) ~= "list" or #containers == 0 then return complain("%s: it has no container", field) end
  for i, container in ipairs(containers) do
    if (dig(container, "image") or "") == "" then complain("%s: container %d has no image", field, i) end
  end
  if job.kind == "MPIJob" then return end
  if not tables.named(containers, framework.name) then
    complain("%s: no container is named %s", field, framework.name)
  end
  local last = 0
  if math.type(count) == "integer" then last = math.max(count - 1, 0) end
  local longest = ("%s-%s-%d"):format(job.metadata.name or "", type:lower(), last)
  if #longest > 63 then complain("metadata.name: the service %s would be longer than 63 characters", longest) end
end

---@param complain kflua.Complain
---@param job table
---@return table<string, true> types Those that it has.
local function check_types(complain, job)
  local framework, found, known = frameworks.of[job.kind], {}, {}
  local specs = dig(job, "spec", framework.field)
  local function spelling(type)
    if job.kind == "TFJob" then return type:lower() end -- its operator ignores the case
    return type
  end
  for _, type in ipairs(framework.types) do
    known[spelling(type)] = type
  end
  if core.shape(specs) ~= "object" or next(specs) == nil then
    complain("spec.%s: it is required", framework.field)
    return found
  end
  for key, spec in tables.sorted(specs) do
    local type = known[spelling(key)]
    if type then
      found[type] = true
      check_replicas(complain, job, type, spec)
    else
      complain("spec.%s: '%s' is not one of %s", framework.field, key, table.concat(framework.types, ", "))
    end
  end
  if found.Chief and found.Master then
    complain("spec.%s: it cannot have both a Chief and a Master", framework.field)
  end
  if job.kind == "TFJob" and not (found.Chief or found.Master or found.Worker) then
    complain("spec.%s: it needs a Chief or a Worker", framework.field)
  end
  local needed = NEEDS_ONE[job.kind]
  if needed and not found[needed] then complain("spec.%s: it needs a %s", framework.field, needed) end
  return found
end

---@param complain kflua.Complain
---@param spec table
---@param has_worker? boolean
local function check_pytorch(complain, spec, has_worker)
  local processes, elastic = dig(spec, "nprocPerNode"), dig(spec, "elasticPolicy")
  if not tostring(processes):find("^[1-9]%d*$") then
    need_one_of(complain, "spec.nprocPerNode", processes, "auto cpu gpu")
  end
  if not elastic then return end
  if not has_worker then complain("spec.elasticPolicy: it needs a Worker") end
  if processes and elastic.nProcPerNode then complain("spec.nprocPerNode: it rules out elasticPolicy.nProcPerNode") end
  need_count(complain, "spec.elasticPolicy.minReplicas", elastic.minReplicas, 1)
  need_count(complain, "spec.elasticPolicy.maxReplicas", elastic.maxReplicas, math.tointeger(elastic.minReplicas) or 1)
end

---@param job table
---@return string[] problems
---@return string[] warnings
return function(job)
  local problems, warnings, spec = {}, {}, dig(job, "spec") or {}
  local function complain(message, ...) problems[#problems + 1] = message:format(...) end
  local problem = names.problem(dig(job, "metadata", "name"), "Service")
  if problem then complain("metadata.name: %s", problem) end
  local types = check_types(complain, tables.merge(job, { metadata = job.metadata or {} }))
  if job.kind == "PyTorchJob" then check_pytorch(complain, spec, types.Worker) end
  need_one_of(complain, "spec.successPolicy", dig(spec, "successPolicy"), "AllWorkers")

  local policy = dig(spec, "runPolicy")
  need_one_of(complain, "spec.runPolicy.cleanPodPolicy", dig(policy, "cleanPodPolicy"), "None Running All")
  local operator = "kubeflow.org/training-operator"
  if job.apiVersion == "kubeflow.org/v2beta1" then operator = "kubeflow.org/mpi-operator" end
  need_one_of(complain, "spec.runPolicy.managedBy", dig(policy, "managedBy"), operator .. " kueue.x-k8s.io/multikueue")
  local scheduling = "spec.runPolicy.schedulingPolicy."
  need_count(complain, scheduling .. "minAvailable", dig(policy, "schedulingPolicy", "minAvailable"), 0)
  for _, field in ipairs(MOVED) do
    if field ~= "cleanPodPolicy" then need_count(complain, "spec.runPolicy." .. field, dig(policy, field), 0) end
    if dig(spec, field) ~= nil and not (field == "cleanPodPolicy" and job.kind == "MPIJob") then
      warnings[#warnings + 1] = ("spec.%s has no effect there: it belongs in spec.runPolicy"):format(field)
    end
  end
  return problems, warnings
end
