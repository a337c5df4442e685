-- Runs the pipeline that plan.json describes. Each node is given the files of the nodes before it, and gives its own.
local kf = require "kflua"

local WORK = '. "$WORK"'
local run_all

local function options_of(node, inputs)
  local env = { UNIT = node.name, INPUTS = table.concat(inputs, " "), ENDING = node.ending }
  local options = { name = node.name, env = env, command = WORK }
  if node.carrier == "file" then
    options.files, options.command = { node.name .. ".sh" }, (". ./%s.sh; %s"):format(node.name, WORK)
  elseif node.carrier == "command" then
    options.command = ("VERSION=%d; %s"):format(node.version, WORK)
  else
    env.VERSION = node.version
  end
  return options
end

local function poll(handle)
  while handle:status().state == "Waiting" or handle:status().state == "Running" do
    kf.sleep(0.002)
  end
  return handle:status().state == "Succeeded"
end

-- The ways in which a script hears how a step has ended. Each gives whether it succeeded.
local WAYS = {
  settle = function(start) return start():settle().state == "Succeeded" end,
  status = function(start) return poll(start()) end,
  pcall = function(start)
    return (pcall(function() start():wait() end))
  end,
  map = function(start)
    return (pcall(kf.map, { 1 }, function() start():wait() end))
  end,
  all = function(start) return (pcall(kf.all, { start() })) end,
  any = function(start) return (pcall(kf.any, { start() })) end,
  timeout = function(start)
    return (pcall(kf.timeout, "10m", function() start():wait() end))
  end,
  retry = function(start)
    return (pcall(kf.retry, { attempts = 2, delay = 0 }, function() start():wait() end))
  end,
  nested = function(start)
    return (kf.spawn(function()
      kf.spawn(function() start():wait() end)
    end):settle())
  end,
  raise = function(start)
    local _, err = pcall(kf.map, { 1 }, function() error(start():settle()) end)
    return err.state == "Succeeded"
  end,
}

local RUN = {}

function RUN.job(node, inputs)
  local function start() return kf.job(options_of(node, inputs)) end
  if node.way then
    print(node.name, WAYS[node.way](start))
  else
    start():wait()
  end
  return { node.name }
end

function RUN.group(node, inputs)
  local options = options_of(node, inputs)
  options.workers, options.command = node.workers, "[ $RANK = 0 ] || exit 0; X=$WORLD_SIZE; " .. options.command
  print(node.name, kf.pytorch(options):wait().metrics.loss)
  return { node.name }
end

function RUN.array(node, inputs)
  local options, outputs = options_of(node, inputs), {}
  options.items, options.env.X, options.env.UNIT = node.items, "{{item}}", node.name .. "-{{index}}"
  for i, item in ipairs(kf.array(options):wait().items) do
    outputs[i] = ("%s-%d"):format(node.name, i - 1)
    print(outputs[i], item.metrics.loss)
  end
  return outputs
end

function RUN.search(node, inputs)
  local function trial(p, info)
    local prep = options_of({ name = info.name .. "-prep", version = node.branches[p.x % 2 + 1] }, inputs)
    prep.env.UNIT = ("%s-x%d-prep"):format(node.name, p.x)
    kf.job(prep):wait()
    local train = options_of(node, { prep.env.UNIT })
    train.env.X, train.env.UNIT = p.x + node.branches[p.x % 2 + 1], ("%s-x%d"):format(node.name, p.x)
    return train
  end
  local search = kf.tune({
    name = node.name,
    minimize = "loss",
    seed = 1,
    trials = node.trials,
    algorithm = node.is_adaptive and { "tpe", n_startup_trials = 1 } or "grid",
    parallelism = node.is_adaptive and 1 or 2,
    space = { x = kf.int(1, 6) },
    trial = trial,
  }):wait()
  for _, each in ipairs(search.trials) do
    print(each.name, each.params.x, each.state, each.value)
  end
  return { ("%s-x%d"):format(node.name, search.best.params.x) }
end

function RUN.map(node, inputs)
  local outputs = {}
  for _, each in ipairs(kf.map(node.branches, function(branch) return run_all(branch, inputs) end)) do
    table.move(each, 1, #each, #outputs + 1, outputs)
  end
  return outputs
end

function RUN.any(node, inputs)
  local branches = {}
  for i, job in ipairs(node.jobs) do
    branches[i] = node.takes_handles and kf.job(options_of(job, inputs)) or function() return RUN.job(job, inputs) end
  end
  local winner = node.jobs[select(2, kf.any(branches))].name
  print(node.name, winner)
  return { winner }
end

function run_all(nodes, inputs)
  for _, node in ipairs(nodes) do
    if not node.is_removed then inputs = RUN[node.kind](node, inputs) end
  end
  return inputs
end

local plan = kf.json.decode(assert(io.open("plan.json")):read("a"))
for _, name in ipairs(run_all(plan, {})) do
  print("output", name)
end
