--- From a step's options to the manifests of an attempt.
local KEYS = require "kflua.base.labels"
local command = require "kflua.engine.command"
local core = require "kflua.core"
local naming = require "kflua.record.naming"
local options_of = require "kflua.engine.options"
local tables = require "kflua.base.tables"

local pod = {}

local WORKDIR = "/kflua/work"
local QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

-- kflua times an attempt itself. The pod's own deadline, which counts the image pull too, is for when it is away.
local START_ALLOWANCE = 600

--- The metadata of an attempt's object.
---@param attempt kflua.Attempt
---@param name string
---@param labels? table<string, string>
---@return table
function pod.metadata(attempt, name, labels)
  local options, step = attempt.options, attempt.step
  labels = tables.merge(options.labels, labels, {
    [KEYS.step] = step.label,
    [KEYS.attempt_name] = attempt.key,
    [KEYS.attempt] = tostring(attempt.number),
    [KEYS.index] = attempt.index and tostring(attempt.index),
    [QUEUE_LABEL] = options.queue,
  })
  return step.run:metadata(
    name,
    labels,
    tables.merge(options.annotations, {
      [KEYS.step] = step.label ~= step.name and step.name or nil,
      [KEYS.ttl] = options.ttl and core.number_text(options.ttl),
      [KEYS.clean_pods] = options.clean_pods,
      [KEYS.timeout] = options.timeout and core.number_text(options.timeout),
    })
  )
end

---@param options table
---@return table?
local function resources_of(options)
  local memory = type(options.memory) == "table" and options.memory[1] or options.memory
  local gpus = (options.gpus or 0) > 0 and tostring(options.gpus) or nil
  local limits = { memory = memory, ["nvidia.com/gpu"] = gpus }
  return tables.unless_empty {
    requests = tables.unless_empty(tables.merge(limits, { cpu = options.cpu })),
    limits = tables.unless_empty(limits),
  }
end

---@param spec table
---@param volume table
---@param mount table
local function mount_volume(spec, volume, mount)
  local main = spec.containers[1]
  mount.name = volume.name
  if not tables.named(spec.volumes, volume.name) then spec.volumes = tables.append(spec.volumes or {}, { volume }) end
  main.volumeMounts = tables.append(main.volumeMounts or {}, { mount })
end

--- A claim that is listed twice in one pod never mounts.
---@param spec table
---@param claim string
---@param mount table
local function mount_claim(spec, claim, mount)
  local name = "claim-" .. naming.label(claim):gsub("%.", "-"):sub(-56):gsub("^%-+", "")
  mount_volume(spec, { name = name, persistentVolumeClaim = { claimName = claim } }, mount)
end

---@param spec table
---@param run kflua.Run
---@param options table
---@param bundle? kflua.Bundle
---@param workspace? kflua.Workspace
local function add_volumes(spec, run, options, bundle, workspace)
  local main = spec.containers[1]
  if (bundle or options.sync) and not options.workdir then
    main.workingDir = WORKDIR
    mount_volume(spec, { name = "kflua-work", emptyDir = core.object() }, { mountPath = WORKDIR })
  end
  if bundle then
    local volumes, mounts = bundle:volumes(run.id, main.workingDir)
    spec.volumes, main.volumeMounts =
      tables.append(spec.volumes or {}, volumes), tables.append(main.volumeMounts or {}, mounts)
  end
  if workspace and workspace.claim then
    mount_claim(spec, workspace.claim, { mountPath = workspace.path, subPath = workspace.folder })
  end
  for path, claim in tables.sorted(options.volumes) do
    mount_claim(spec, claim, { mountPath = path })
  end
  if options.shm then
    mount_volume(
      spec,
      { name = "dshm", emptyDir = { medium = "Memory", sizeLimit = options.shm } },
      { mountPath = "/dev/shm" }
    )
  end
  if options.sync then require("kflua.engine.step.sync")(spec, options.sync) end
end

--- A pod template, without metadata but for what the `pod` option adds.
---@param attempt kflua.Attempt
---@param extra? { options?: table, bundle?: kflua.Bundle, env?: table[], spec?: table } `env` comes before the user's.
---@return table
function pod.template(attempt, extra)
  extra = extra or {}
  local step, options = attempt.step, extra.options or attempt.options
  local run = step.run
  local workspace = run:backend():workspace(run.id, run:session().settings.workspace)
  local values = { workspace = workspace and workspace.path, index = attempt.index, item = attempt.item }
  local arguments, variables = command.render(options.command, options.env, values)

  local env = tables.map(extra.env, function(variable) return not variables[variable.name] and variable or nil end)
  variables.KFLUA_OUTPUT, variables.KFLUA_WORKSPACE =
    "/dev/termination-log", workspace and command.literal(workspace.path)
  variables.KFLUA_RUN, variables.KFLUA_STEP, variables.KFLUA_ATTEMPT =
    run.id, command.literal(step.name), tostring(attempt.number)
  variables.PYTHONUNBUFFERED = variables.PYTHONUNBUFFERED or "1" -- or its log would come all at once, at the end
  for name, value in tables.sorted(variables) do
    env[#env + 1] = not tables.dig(options.secrets, name) and { name = name, value = value } or nil
  end
  for name, path in tables.sorted(options.secrets) do
    local secret, key = path:match("^(.*)/(.*)$")
    env[#env + 1] = { name = name, valueFrom = { secretKeyRef = { name = secret, key = key } } }
  end

  local main = {
    name = "main",
    image = options.image,
    command = arguments,
    env = env,
    workingDir = options.workdir,
    resources = resources_of(options),
  }
  local spec = tables.merge(extra.spec, {
    restartPolicy = "Never",
    containers = { main },
    imagePullSecrets = tables.unless_empty(tables.map(options.pull_secrets, function(name) return { name = name } end)),
    nodeSelector = options.node_selector,
    tolerations = options.tolerations,
    serviceAccountName = options.service_account,
    schedulerName = options.scheduler,
    priorityClassName = options.priority,
    activeDeadlineSeconds = options.timeout
      and math.min(math.ceil(options.timeout + (options.start_timeout or START_ALLOWANCE)), 0x7fffffff),
  })
  add_volumes(spec, run, options, extra.bundle or step.bundle, workspace)
  return options.pod and options_of.merge_template({ spec = spec }, options.pod) or { spec = spec }
end

--- Gives a template the labels and annotations of its object. kflua's own labels win over the `pod` option's.
---@param template table
---@param metadata table
---@return table template
function pod.label(template, metadata)
  local own = template.metadata or {}
  local labels = tables.merge(metadata.labels, own.labels)
  for key, value in pairs(metadata.labels) do
    if KEYS.is_reserved(key) then labels[key] = value end
  end
  template.metadata = tables.merge(
    own,
    { labels = labels, annotations = tables.unless_empty(tables.merge(metadata.annotations, own.annotations)) }
  )
  return template
end

--- A Job that never retries by itself.
---@param metadata table
---@param template table
---@param spec table
---@return table
function pod.job(metadata, template, spec)
  pod.label(template, metadata).metadata.labels[QUEUE_LABEL] = nil -- Kueue admits the Job as a whole
  return {
    apiVersion = "batch/v1",
    kind = "Job",
    metadata = metadata,
    spec = tables.merge(spec, { backoffLimit = 0, template = template }),
  }
end

return pod
