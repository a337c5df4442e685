--- The builders of a pod. Each adds what one group of Arena's flags says.
local core = require "kflua.core"
local extras = require "kflua.steps.training.extras"
local literal = require("kflua.engine.command").literal
local names = require "kflua.kube.names"
local tables = require "kflua.base.tables"

--- One role of a job.
---@class kflua.ArenaRole
---@field type string
---@field count integer
---@field restart string
---@field image? string
---@field gpus integer
---@field requests table<string, string>
---@field limits table<string, string>
---@field selector? string[][]
---@field env? table<string, string> What the user's own may replace.
---@field labels? table<string, string>
---@field ports? table[]
---@field affinity? table

local pod = {}

--- The last of a key wins.
---@param list? string[][]
---@return table<string, string>
function pod.to_map(list)
  local map = {}
  for _, pair in ipairs(list or {}) do
    map[pair[1]] = pair[2]
  end
  return map
end

---@param spec table
---@param volume table
---@param path string
function pod.mount(spec, volume, path)
  local main = spec.containers[1]
  spec.volumes = tables.append(spec.volumes or {}, { volume })
  main.volumeMounts = tables.append(main.volumeMounts or {}, { { name = volume.name, mountPath = path } })
end

--- The name of the ConfigMap for the configuration files in one folder.
---@param values table
---@param folder string
---@return string
function pod.config_name(values, folder) return ("%s-%s"):format(values.name, core.sha256(folder):sub(1, 15)) end

---@alias kflua.ArenaBuilder fun(spec: table, values: table, role: kflua.ArenaRole)

--- One word is shell code. Of several, each stays one word.
---@type kflua.ArenaBuilder
local function command(spec, values)
  local words = tables.map(
    values.command,
    function(word)
      return (#values.command == 1 or word:find("^[%w_./=:,@%%+-]+$")) and word
        or "'" .. word:gsub("'", [['\'']]) .. "'"
    end
  )
  spec.containers[1].command = { values.shell, "-c", literal(table.concat(words, " ")) }
end

---@type kflua.ArenaBuilder
local function environment(spec, values, role)
  local fixed = { workers = tostring(values.workers), gpus = tostring(values.gpus) }
  fixed.NVIDIA_VISIBLE_DEVICES = role.gpus == 0 and "void" or nil
  for _, device in ipairs(values.device) do
    if device[1]:find("^aliyun%.com/gpu") then fixed.NVIDIA_VISIBLE_DEVICES = nil end
  end
  local env = {}
  for name, value in tables.sorted(tables.merge(role.env, pod.to_map(values.env), fixed)) do
    env[#env + 1] = { name = name, value = literal(value) }
  end
  spec.containers[1].env = env
end

---@type kflua.ArenaBuilder
local function resources(spec, values, role)
  local main = spec.containers[1]
  local devices =
    tables.merge(pod.to_map(values.device), { ["nvidia.com/gpu"] = role.gpus > 0 and tostring(role.gpus) or nil })
  main.resources = tables.unless_empty {
    requests = tables.unless_empty(tables.merge(devices, role.requests)),
    limits = tables.unless_empty(tables.merge(devices, role.requests, role.limits)),
  }
  if values.rdma then extras.add_rdma(main) end
end

---@type kflua.ArenaBuilder
local function volumes(spec, values)
  for _, data in ipairs(values.data) do
    local name = names.label_problem(data[1]) and names.slug(data[1], 63) or data[1]
    pod.mount(spec, { name = name, persistentVolumeClaim = { claimName = data[1] } }, data[2])
  end
  for i, folder in ipairs(values.data_dir) do
    pod.mount(spec, { name = "training-data-" .. i - 1, hostPath = { path = folder[1] } }, folder[2])
  end
  for _, file in ipairs(values.config_file) do
    local map = pod.config_name(values, file.folder)
    local name = "config-" .. map:sub(-15)
    if not tables.named(spec.volumes, name) then
      pod.mount(spec, { name = name, configMap = { name = map } }, file.folder)
    end
  end
  if values.share_memory ~= "" then
    pod.mount(spec, { name = "dshm", emptyDir = { medium = "Memory", sizeLimit = values.share_memory } }, "/dev/shm")
  end
end

---@type kflua.ArenaBuilder
local function placement(spec, values, role)
  spec.nodeSelector = tables.unless_empty(pod.to_map(tables.unless_empty(role.selector) or values.selector))
  spec.priorityClassName, spec.schedulerName, spec.affinity = values.priority, values.scheduler, role.affinity
  spec.imagePullSecrets =
    tables.unless_empty(tables.map(values.image_pull_secret, function(name) return { name = name } end))
  for _, toleration in ipairs(values.toleration) do
    spec.tolerations = tables.append(spec.tolerations or {}, { toleration })
    if not toleration.key then break end
  end
end

---@type kflua.ArenaBuilder
local function host(spec, values)
  spec.hostIPC, spec.hostPID = values.hostIPC, values.hostPID
  if values.hostNetwork and pod.to_map(values.annotation)["k8s.aliyun.com/eni"] ~= "true" then
    spec.hostNetwork, spec.dnsPolicy = true, "ClusterFirstWithHostNet"
  end
end

---@type kflua.ArenaBuilder
local function code(spec, values)
  if not (values.sync_mode and values.sync_source) then return end
  require("kflua.engine.step.sync")(
    spec,
    { mode = values.sync_mode, source = values.sync_source, image = values.sync_image }
  )
end

local BUILDERS = { command, environment, resources, volumes, placement, host, code }

---@param container string Its name.
---@param values table
---@param role kflua.ArenaRole
---@return table spec
function pod.build(container, values, role)
  local main = {
    name = container,
    image = role.image,
    imagePullPolicy = values.image_pull_policy,
    workingDir = values.working_dir,
    ports = role.ports,
  }
  local spec = { containers = { main } }
  for _, builder in ipairs(BUILDERS) do
    builder(spec, values, role)
  end
  return spec
end

return pod
