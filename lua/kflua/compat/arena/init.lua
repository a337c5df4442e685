--- From an Arena command line to a training job, and the objects that go with it.
local core = require "kflua.core"
local extras = require "kflua.steps.training.extras"
local flags = require "kflua.compat.arena.flags"
local format = require "kflua.base.format"
local frameworks = require "kflua.steps.training.frameworks"
local names = require "kflua.kube.names"
local pod = require "kflua.compat.arena.pod"
local pod_builder = require "kflua.engine.step.pod_builder"
local roles_of = require "kflua.compat.arena.roles"
local tables = require "kflua.base.tables"

local MAX_NAME = 49
local TENSORBOARD_IMAGE = "registry.cn-zhangjiakou.aliyuncs.com/acs/tensorflow:1.12.0-devel"
local GANG = "pod-group.scheduling.sigs.k8s.io/"

---@param name? string
---@return string?
local function name_problem(name)
  if not name then return "it is required" end
  local problem = names.problem(name, "Service")
  if not problem and #name > MAX_NAME then return ("it has more than %d characters"):format(MAX_NAME) end
  return problem
end

--- The checks that need more than one flag's value.
---@param values table
---@param problems string[]
local function check_together(values, problems)
  local name, mounted = values.name, {}
  local problem = name_problem(name)
  if problem then table.insert(problems, "--name: " .. problem) end
  if #values.command == 0 then table.insert(problems, "a command is required") end
  if values.sync_mode and not values.sync_source then table.insert(problems, "--sync-mode: it needs --sync-source") end
  for _, data in ipairs(values.data) do
    if mounted[data[1]] then table.insert(problems, ("--data: the claim %s is given twice"):format(data[1])) end
    mounted[data[1]] = true
  end
  values.name = name or "job"
end

---@param values table
---@param labels table
---@return table[]
local function config_maps(values, labels)
  local maps = {}
  for _, file in ipairs(values.config_file) do
    local name, field, content = pod.config_name(values, file.folder), "data", file.content
    if not utf8.len(content) then
      field, content = "binaryData", core.base64_encode(content)
    end
    local map = maps[name] or { apiVersion = "v1", kind = "ConfigMap", metadata = { name = name, labels = labels } }
    maps[name] = core.patch.merge(map, { [field] = { [file.name] = content } })
  end
  return tables.map(core.keys(maps), function(name) return maps[name] end)
end

--- Where the logs are on no claim, they go to a folder of the lead pod's node, and TensorBoard goes there too.
---@param values table
---@param labels table
---@param specs table[] Of the pods; they are changed.
---@return table[]
local function tensorboard(values, labels, specs)
  local logdir, is_on_claim = values.logdir, not values.logdir:find("^/")
  for _, data in ipairs(values.data) do
    is_on_claim = is_on_claim or (logdir .. "/"):sub(1, #data[2] + 1) == data[2] .. "/"
  end
  local volumes, mounts = extras.claims_of(specs[1])
  if not is_on_claim then
    volumes = { { name = "training-logs-volume", hostPath = { path = "/arena_logs/training" .. core.random_hex(4) } } }
    for _, spec in ipairs(specs) do
      pod_builder.mount(spec, spec.containers[1], { volume = volumes[1], path = logdir })
    end
    logdir = "/output/training_logs"
    mounts = { { name = volumes[1].name, mountPath = logdir } }
  end
  local lead = { matchLabels = { [frameworks.JOB_NAME] = values.name, [frameworks.JOB_ROLE] = "master" } }
  local beside_lead = {
    requiredDuringSchedulingIgnoredDuringExecution = {
      { topologyKey = "kubernetes.io/hostname", labelSelector = lead },
    },
  }
  return extras.tensorboard {
    metadata = { name = values.name .. "-tensorboard", labels = tables.merge(labels, { role = "tensorboard" }) },
    logdir = logdir,
    image = values.tensorboard_image or TENSORBOARD_IMAGE,
    mounts = mounts,
    spec = {
      volumes = volumes,
      affinity = { podAffinity = beside_lead },
      tolerations = specs[1].tolerations,
      imagePullSecrets = specs[1].imagePullSecrets,
    },
  }
end

---@param kind "PyTorchJob"|"TFJob"
---@param args table
---@return table[]
return function(kind, args)
  local problems, framework, app = {}, frameworks.of[kind], kind:lower()
  local values = flags.read(kind, args, problems)
  check_together(values, problems)
  local roles, spec, own_annotations = roles_of[kind](values, problems)
  local pods, gpus, lacks_image = 0, 0, false
  roles = tables.filter(roles, function(role) return role.count > 0 end)
  for _, role in ipairs(roles) do
    pods = pods + role.count
    if role.type ~= "PS" then gpus = gpus + role.count * role.gpus end
    lacks_image = lacks_image or not role.image
  end
  if lacks_image then table.insert(problems, "--image: it is required") end
  if problems[1] then
    error(core.error("Usage", "bad flags:\n" .. format.indent(table.concat(problems, "\n"), "  ")))
  end

  local labels = tables.merge(pod.to_map(values.label), { app = app, release = values.name, createdBy = kind })
  local annotations = tables.merge(pod.to_map(values.annotation), own_annotations, {
    requestGPUsOfJobOwner = tostring(gpus),
    ["scheduling.x-k8s.io/suspend"] = values.queue and "true",
  })
  local gang = values.gang
    and { [GANG .. "name"] = app .. "-" .. values.name, [GANG .. "min-available"] = tostring(pods) }
  local replicas, specs = {}, {}
  for i, role in ipairs(roles) do
    specs[i] = pod.build(framework.name, values, role)
    local metadata = { labels = tables.merge(labels, gang, role.labels), annotations = annotations }
    replicas[role.type] =
      { replicas = role.count, restartPolicy = role.restart, template = { metadata = metadata, spec = specs[i] } }
  end
  spec[framework.field] = replicas
  spec.runPolicy = { cleanPodPolicy = values.clean_task_policy, ttlSecondsAfterFinished = values.ttl_after_finished }
  if kind == "PyTorchJob" or values.retry > 0 then spec.runPolicy.backoffLimit = values.retry end
  if values.running_timeout ~= 0 then spec.runPolicy.activeDeadlineSeconds = values.running_timeout end
  local metadata = { name = values.name, labels = labels, annotations = annotations }
  local objects = tables.append(
    { { apiVersion = frameworks.API_VERSION, kind = kind, metadata = metadata, spec = spec } },
    config_maps(values, labels)
  )
  if values.tensorboard then tables.append(objects, tensorboard(values, labels, specs)) end
  return core.copy(objects)
end
