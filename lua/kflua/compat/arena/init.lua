--- From an Arena command line to a training job, and the objects that go with it.
local core = require "kflua.core"
local extras = require "kflua.steps.training.extras"
local flags = require "kflua.compat.arena.flags"
local format = require "kflua.base.format"
local frameworks = require "kflua.steps.training.frameworks"
local names = require "kflua.kube.names"
local pod = require "kflua.compat.arena.pod"
local pod_spec = require "kflua.engine.step.pod_spec"
local roles_of = require "kflua.compat.arena.roles"
local tables = require "kflua.base.tables"

local MAX_NAME = 49
local GANG = "pod-group.scheduling.sigs.k8s.io/"

--- What no flag's own rule can see.
---@param values table
---@param problems string[]
local function check_together(values, problems)
  local name, mounted = values.name, {}
  local problem = not name and "it is required"
    or names.problem(name, "Service")
    or #name > MAX_NAME and ("it has more than %d characters"):format(MAX_NAME)
  problems[#problems + 1] = problem and "--name: " .. problem or nil
  problems[#problems + 1] = #values.command == 0 and "a command is required" or nil
  problems[#problems + 1] = values.sync_mode and not values.sync_source and "--sync-mode: it needs --sync-source" or nil
  for _, data in ipairs(values.data) do
    problems[#problems + 1], mounted[data[1]] =
      mounted[data[1]] and ("--data: the claim %s is given twice"):format(data[1]), true
  end
  values.name = name or "job"
end

---@param values table
---@param labels table
---@return table[]
local function config_maps(values, labels)
  local maps = {}
  for _, file in ipairs(values.config_file) do
    local name, is_text = pod.config_name(values, file.folder), utf8.len(file.content) ~= nil
    maps[name] = core.patch.merge(
      maps[name] or { apiVersion = "v1", kind = "ConfigMap", metadata = { name = name, labels = labels } },
      {
        [is_text and "data" or "binaryData"] = {
          [file.name] = is_text and file.content or core.base64_encode(file.content),
        },
      }
    )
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
      pod_spec.mount(spec, spec.containers[1], { volume = volumes[1], path = logdir })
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
    image = values.tensorboard_image,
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
  roles = tables.map(roles, function(role) return role.count > 0 and role or nil end)
  for _, role in ipairs(roles) do
    pods, gpus = pods + role.count, gpus + (role.type == "PS" and 0 or role.count * role.gpus)
    lacks_image = lacks_image or not role.image
  end
  problems[#problems + 1] = lacks_image and "--image: it is required" or nil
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
  spec[framework.field], spec.runPolicy =
    replicas, {
      cleanPodPolicy = values.clean_task_policy,
      backoffLimit = (kind == "PyTorchJob" or values.retry > 0) and values.retry or nil,
      activeDeadlineSeconds = values.running_timeout ~= 0 and values.running_timeout or nil,
      ttlSecondsAfterFinished = values.ttl_after_finished,
    }
  local metadata = { name = values.name, labels = labels, annotations = annotations }
  local objects = tables.append(
    { { apiVersion = frameworks.API_VERSION, kind = kind, metadata = metadata, spec = spec } },
    config_maps(values, labels)
  )
  return core.copy(tables.append(objects, values.tensorboard and tensorboard(values, labels, specs) or nil))
end
