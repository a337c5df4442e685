--- Arena's flags. Each is declared once here, and its value is checked by its rule.
local check = require "kflua.base.check"
local core = require "kflua.core"
local names = require "kflua.kube.names"
local tables = require "kflua.base.tables"

local flags = {}

local MAX_SECONDS = 0x7fffffff

---@param least integer
---@param most? integer
---@return kflua.Rule
local function count(least, most)
  return function(text)
    if not text:find("^%-?%d+$") then return check.integer(least)(text) end
    local number, problem = check.integer(least)(tonumber(text))
    if number and number > (most or MAX_SECONDS) then return nil, ("%s is too large"):format(text) end
    return number, problem
  end
end

--- Rounded up, so that 500ms does not come to mean no limit.
---@type kflua.Rule
local function seconds(text)
  local duration, problem = check.duration(text)
  if duration and duration > MAX_SECONDS then return nil, ("%s is too long"):format(text) end
  return duration and math.ceil(duration), problem
end

---@param key_rule kflua.Rule
---@param value_rule kflua.Rule
---@return kflua.Rule
local function pair(key_rule, value_rule)
  return function(text)
    local key, value = text:match("^([^=]+)=(.*)$")
    if not key then return nil, ("'%s' is not NAME=VALUE"):format(text) end
    local normal, problem = value_rule(value)
    return { key, normal }, select(2, key_rule(key)) or problem
  end
end

---@param path string
---@return boolean
local function is_mount_point(path) return path:find("^/+[^/]") ~= nil and not path:find(":") end

---@type kflua.Rule
local function data(text)
  local claim, path = text:match("^([^:]*):(.*)$")
  if not claim or not is_mount_point(path) then return nil, ("'%s' is not CLAIM:/PATH"):format(text) end
  return { claim, path }, names.problem(claim)
end

---@type kflua.Rule
local function data_dir(text)
  local host, path = text:match("^([^:]*):?(.*)$")
  if path == "" then path = host end
  if not (is_mount_point(host) and is_mount_point(path)) then return nil, ("'%s' is not /HOST[:/PATH]"):format(text) end
  return { host, path }
end

---@type kflua.Rule
local function config_file(text)
  local file, path = text:gsub("^~/", function() return (os.getenv("HOME") or "~") .. "/" end):match("^([^:]*):?(.*)$")
  local ok, content = pcall(core.fs.read, file)
  if not ok or not content then return nil, ("cannot read the file '%s'"):format(file) end
  if path == "" then path = core.fs.real_path(file) or "" end
  local folder, name = path:match("^(/.+)/([%w._-]+)$")
  if not folder then return nil, ("'%s' is not an absolute path of a file in a folder"):format(path) end
  return { folder = folder, name = name, content = content }
end

---@type kflua.Rule
local function toleration(text)
  if text == "all" then return { operator = "Exists" } end
  local key, value, effect, operator = text:match("^([^=:,]+)=?([^=:,]*):?(%a*),?(%a*)$")
  if operator == "" and value == "" then
    operator = "Exists"
  elseif operator == "" then
    operator = "Equal"
  end
  local is_valid = key and names.label_key(key) and (operator == "Equal" or operator == "Exists")
  if not is_valid or effect ~= "" and not tables.set("NoSchedule PreferNoSchedule NoExecute")[effect] then
    return nil, ("'%s' is neither KEY=VALUE:EFFECT,OPERATOR nor all"):format(text)
  end
  local parsed = { key = key, operator = operator }
  if operator == "Equal" then parsed.value = value end
  if effect ~= "" then parsed.effect = effect end
  return parsed
end

---@type kflua.Rule
local function device_name(name)
  if name == "nvidia.com/gpu" then return nil, "use --gpus for nvidia.com/gpu" end
  return names.label_key(name)
end

---@type kflua.Rule
local function role_sequence(text)
  local roles, list = { w = "Worker", p = "PS", c = "Chief", e = "Evaluator" }, {}
  for word in text:lower():gmatch("[^,%s]+") do
    local role = roles[word:sub(1, 1)]
    if not role or #word > 1 and word ~= role:lower() then return nil, ("'%s' is not a role"):format(word) end
    list[#list + 1] = role
  end
  return table.concat(list, ",")
end

local text, one_of, quantity = check.text, check.one_of, check.quantity
local label, selector = pair(names.label_key, names.label_value), pair(names.label_key, names.label_value)
local variable = check.rule("a variable's name", function(name) return name:find("^[%a_][%w_.-]*$") end)
local function optional_quantity(value)
  if value == "" then return value end
  return value, select(2, quantity(value))
end

---@class kflua.ArenaFlag
---@field [1] string Its spellings. The first long one is its name.
---@field [2] string Its help.
---@field rule? kflua.Rule A switch has none.
---@field default? string
---@field many? boolean

-- stylua: ignore
---@type table<string, kflua.ArenaFlag[]>
local FLAGS = {
  common = {
    { "--name", "The job's name.", rule = text },
    { "--image", "Its image.", rule = text },
    { "--image-pull-policy", "Always, IfNotPresent or Never.", rule = one_of("Always", "IfNotPresent", "Never"), default = "Always" },
    { "--image-pull-secret", "A Secret for the registry.", rule = text, many = true },
    { "--workers", "How many; for PyTorch, the master included.", rule = count(0), default = "1" },
    { "--gpus", "For each pod.", rule = count(0), default = "0" },
    { "--device", "NAME=QUANTITY of an extended resource.", rule = pair(device_name, quantity), many = true },
    { "--retry", "The backoff limit.", rule = count(0), default = "0" },
    { "--shell", "What runs the command.", rule = text, default = "sh" },
    { "--working-dir --workingDir", "The working directory.", rule = text, default = "/root" },
    { "-e --env", "NAME=VALUE", rule = pair(variable, check.word), many = true },
    { "-a --annotation", "KEY=VALUE", rule = pair(names.label_key, check.word), many = true },
    { "-l --label", "KEY=VALUE", rule = label, many = true },
    { "--selector", "KEY=VALUE of the nodes.", rule = selector, many = true },
    { "-d --data", "CLAIM:/PATH", rule = data, many = true },
    { "--data-dir --dataDir", "/HOST[:/PATH]", rule = data_dir, many = true },
    { "--config-file", "FILE[:/PATH]", rule = config_file, many = true },
    { "--toleration", "KEY=VALUE:EFFECT,OPERATOR, or all.", rule = toleration, many = true },
    { "-p --priority", "A priority class.", rule = text },
    { "--scheduler", "A scheduler.", rule = text },
    { "--gang", "Label the pods as a gang." },
    { "--queue", "Leave the job suspended for kube-queue." },
    { "--rdma", "Give each pod an RDMA device." },
    { "--hostNetwork", "Use the node's network." },
    { "--hostIPC", "Use the node's IPC namespace." },
    { "--hostPID", "Use the node's PID namespace." },
    { "--clean-task-policy --cleanTaskPolicy", "None, Running or All.", rule = one_of("None", "Running", "All"), default = "Running" },
    { "--running-timeout", "The longest that it may run.", rule = seconds },
    { "--ttl-after-finished", "When it is deleted.", rule = seconds },
    { "--share-memory", "The size of /dev/shm; empty for none.", rule = optional_quantity, default = "2Gi" },
    { "--sync-mode --syncMode", "git or rsync.", rule = one_of("git", "rsync") },
    { "--sync-source --syncSource", "What to fetch.", rule = text },
    { "--sync-image --syncImage", "The image that fetches it.", rule = text },
    { "--tensorboard", "Start TensorBoard beside it." },
    { "--tensorboard-image --tensorboardImage", "TensorBoard's image.", rule = text },
    { "--logdir", "What TensorBoard reads.", rule = text, default = "/training_logs" },
    { "--loglevel", "Accepted; kflua has -q and -v.", rule = one_of("debug", "info", "warn", "error") },
  },
  PyTorchJob = {
    { "--cpu", "For each pod.", rule = quantity },
    { "--memory", "For each pod.", rule = quantity },
    { "--nproc-per-node", "auto, cpu, gpu or a number.", rule = text },
  },
  TFJob = {
    { "--ps", "How many parameter servers.", rule = count(0), default = "0" },
    { "--chief", "Add a chief." },
    { "--evaluator", "Add an evaluator." },
    { "--worker-image --workerImage", "For all but the parameter servers.", rule = text },
    { "--ps-image --psImage", "For the parameter servers.", rule = text },
    { "--ps-gpus", "For each parameter server.", rule = count(0), default = "0" },
    { "--success-policy", "ChiefWorker or AllWorkers.", rule = one_of("ChiefWorker", "AllWorkers") },
    { "--starting-timeout", "The longest that it may take to start.", rule = seconds },
    { "--role-sequence", "The order of the roles, as in w,p,c,e.", rule = role_sequence },
  },
}

for _, role in ipairs { "worker", "ps", "chief", "evaluator" } do
  local old, help = role, ("For each %s."):format(role)
  if role == "chief" then old = "Chief" end -- Arena spells it --ChiefCpu
  local function add(spelling, rule, many)
    table.insert(FLAGS.TFJob, { spelling:gsub("@", role):gsub("#", old), help, rule = rule, many = many })
  end
  add("--@-cpu --#Cpu", quantity)
  add("--@-memory --#Memory", quantity)
  add("--@-cpu-limit", quantity)
  add("--@-memory-limit", quantity)
  add("--@-selector", selector, true)
  if role ~= "evaluator" then add("--@-port --@Port", count(0, 65535)) end
  if role == "worker" or role == "ps" then
    add("--@-affinity-policy", one_of("none", "spread", "binpack"))
    add("--@-affinity-constraint", one_of("preferred", "required"))
  end
end

local NEED_ARENA = { "--model-name", "--model-source", "--arena-namespace", "--helm-binary", "--pprof", "--trace" }

---@param kind string
---@return kflua.ArenaFlag[]
local function of_kind(kind) return tables.append(tables.append({}, FLAGS.common), FLAGS[kind]) end

---@param spellings string
---@return string name
---@return string target
local function name_of(spellings)
  local name = spellings:match("%-%-%S+")
  return name, (name:sub(3):gsub("-", "_"))
end

---@param parser any
---@param kind string
function flags.describe(parser, kind)
  parser:argument("command", "What each pod runs. One word is shell code. After --, no word is a flag."):args("*")
  for _, flag in ipairs(of_kind(kind)) do
    local help = flag[2]
    if flag.default then help = ("%s (default: %s)"):format(help, flag.default) end
    local option
    if flag.rule then
      option = parser:option(flag[1], help):argname("X")
    else
      option = parser:flag(flag[1], help)
    end
    option:target(select(2, name_of(flag[1]))):count(flag.many and "*" or "0-1")
  end
  for _, name in ipairs(NEED_ARENA) do
    if name == "--pprof" or name == "--trace" then
      parser:flag(name):hidden(true)
    else
      parser:option(name):hidden(true)
    end
  end
end

--- The flags' values in their normal forms. A bad one is reported, and its default stands in.
---@param kind string
---@param args table
---@param problems string[]
---@return table
function flags.read(kind, args, problems)
  local values = { command = args.command or {} }
  for _, flag in ipairs(of_kind(kind)) do
    local name, target = name_of(flag[1])
    local function read(given)
      local value, problem = flag.rule(given)
      if not problem then return value or given end
      table.insert(problems, ("%s: %s"):format(name, problem))
      return nil
    end
    if flag.many then
      values[target] = tables.map(args[target], read)
    elseif not flag.rule then
      values[target] = args[target] or nil
    elseif args[target] then
      values[target] = read(args[target])
    end
    if flag.default and not values[target] then values[target] = read(flag.default) end
  end
  for _, name in ipairs(NEED_ARENA) do
    if args[select(2, name_of(name))] then
      table.insert(problems, name .. ": it needs Arena's own servers or tools, and is not supported")
    end
  end
  return values
end

return flags
