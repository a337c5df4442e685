--- From Arena's flags to the pod of one role.
local core = require "kflua.core"
local extras = require "kflua.steps.training.extras"
local literal = require("kflua.engine.command").literal
local names = require "kflua.kube.names"
local pod_builder = require "kflua.engine.step.pod_builder"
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

local GIT_SYNC_IMAGE = "registry.cn-zhangjiakou.aliyuncs.com/acs/git-sync:v3.3.5"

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

--- The name of the ConfigMap for the configuration files in one folder.
---@param values table
---@param folder string
---@return string
function pod.config_name(values, folder) return ("%s-%s"):format(values.name, core.sha256(folder):sub(1, 15)) end

---@param word string
---@return string
local function quoted(word)
  if word:find("^[%w_./=:,@%%+-]+$") then return word end
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

--- One word is shell code. Of several, each stays one word.
---@param values table
---@return string[]
local function command_of(values)
  local code = values.command[1]
  if #values.command > 1 then code = table.concat(tables.map(values.command, quoted), " ") end
  return { values.shell, "-c", literal(code) }
end

---@param values table
---@param role kflua.ArenaRole
---@return table[]
local function env_of(values, role)
  local fixed = { workers = tostring(values.workers), gpus = tostring(values.gpus) }
  if role.gpus == 0 then fixed.NVIDIA_VISIBLE_DEVICES = "void" end
  for _, device in ipairs(values.device) do
    if device[1]:find("^aliyun%.com/gpu") then fixed.NVIDIA_VISIBLE_DEVICES = nil end
  end
  local env = {}
  for name, value in tables.sorted(tables.merge(role.env, pod.to_map(values.env), fixed)) do
    env[#env + 1] = { name = name, value = literal(value) }
  end
  return env
end

---@param values table
---@return kflua.Mount[]
local function mounts_of(values)
  local mounts, folders = {}, {}
  local function add(volume, path) table.insert(mounts, { volume = volume, path = path }) end
  for _, data in ipairs(values.data) do
    local name = data[1]
    if names.label_problem(name) then name = names.slug(name, 63) end
    add({ name = name, persistentVolumeClaim = { claimName = data[1] } }, data[2])
  end
  for i, folder in ipairs(values.data_dir) do
    add({ name = "training-data-" .. i - 1, hostPath = { path = folder[1] } }, folder[2])
  end
  for _, file in ipairs(values.config_file) do
    local map = pod.config_name(values, file.folder)
    if not folders[file.folder] then
      add({ name = "config-" .. map:sub(-15), configMap = { name = map } }, file.folder)
    end
    folders[file.folder] = true
  end
  return mounts
end

--- Where the pod runs, and what it shares with its node.
---@param values table
---@param role kflua.ArenaRole
---@return table
local function placement_of(values, role)
  local spec = {
    nodeSelector = tables.unless_empty(pod.to_map(tables.unless_empty(role.selector) or values.selector)),
    priorityClassName = values.priority,
    schedulerName = values.scheduler,
    affinity = role.affinity,
    hostIPC = values.hostIPC,
    hostPID = values.hostPID,
  }
  for _, toleration in ipairs(values.toleration) do
    spec.tolerations = tables.append(spec.tolerations or {}, { toleration })
    if not toleration.key then break end -- it tolerates everything
  end
  if values.hostNetwork and pod.to_map(values.annotation)["k8s.aliyun.com/eni"] ~= "true" then
    spec.hostNetwork, spec.dnsPolicy = true, "ClusterFirstWithHostNet"
  end
  return spec
end

---@param container string Its name.
---@param values table
---@param role kflua.ArenaRole
---@return table spec
function pod.build(container, values, role)
  local requests = tables.merge(pod.to_map(values.device), role.requests)
  ---@type kflua.PodDescription
  local description = {
    container = {
      name = container,
      image = role.image,
      imagePullPolicy = values.image_pull_policy,
      command = command_of(values),
      env = env_of(values, role),
      workingDir = values.working_dir,
      ports = role.ports,
    },
    requests = requests,
    limits = tables.merge(requests, role.limits),
    gpus = role.gpus,
    mounts = mounts_of(values),
    pull_secrets = values.image_pull_secret,
    spec = placement_of(values, role),
  }
  if values.share_memory ~= "" then description.shm = values.share_memory end
  if values.sync_mode then
    local image = values.sync_image
    if values.sync_mode == "git" then image = image or GIT_SYNC_IMAGE end
    description.sync = { mode = values.sync_mode, source = values.sync_source, image = image }
  end
  local spec = pod_builder.build(description)
  if values.rdma then extras.add_rdma(spec.containers[1]) end
  return spec
end

return pod
