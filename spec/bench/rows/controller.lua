local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local job_of = require "spec.support.training"
local kf = require "kflua"
local shell = require "spec.support.shell"

local function start()
  local controller = bench.start(bench.kflua("-v", "controller", "--metrics-bind-address", "127.0.0.1:0"))
  controller:await("reconciling")
  return controller
end

local function writes_of(controller)
  local count = 0
  for method, path in controller:stderr():gmatch("(%u+) (/%S+)") do
    count = count + (method ~= "GET" and not path:find("/leases") and 1 or 0)
  end
  return count
end

bench.row("The controller", function()
  local client = cluster.admin()
  cluster.install_own()
  local controller = start()
  for _, restarts in ipairs { false, true } do
    local job = client:create(
      job_of(
        "PyTorchJob",
        "timed",
        { Master = { 1 } },
        { runPolicy = { activeDeadlineSeconds = 2, ttlSecondsAfterFinished = 2 } }
      )
    )
    local function lateness(since, goal)
      local time = kf.time.parse(
        client:wait(job, "timed", { test = function(live) return (live.status or {})[since] end }).status[since]
      )
      if restarts then controller = controller.finish("KILL") and start() end
      client:wait(job, "timed", goal)
      return kf.time.now() - time - 2
    end
    local note = restarts and ", across a kill" or ""
    bench.figure("seconds past a deadline" .. note, lateness("startTime", { condition = "Failed" }), 1)
    bench.figure("seconds past a TTL" .. note, lateness("completionTime", { deleted = true }), 1)
  end

  bench.each(1000, function(i) client:create(job_of("PyTorchJob", "job" .. i, { Master = { 1 }, Worker = { 3 } })) end)
  client:wait("pod", "job1000-worker-2", { appear = true, test = next })
  local writes
  shell.eventually("it to settle", function()
    writes = writes_of(controller)
    kf.sleep(8)
    return writes == writes_of(controller)
  end, 900)
  assert(
    #client:list("pods", { metadata_only = true }) == 4000
      and #client:list("services", { metadata_only = true }) == 4001
  )
  kf.sleep(20)
  bench.figure("1,000 jobs of 4: writes in 20 idle seconds", writes_of(controller) - writes, 0)
  bench.figure("its RSS, MiB", controller.finish("TERM").rss, 128)
  controller = start()
  kf.sleep(15)
  bench.figure("a new controller's writes", writes_of(controller), 0)
  bench.figure("its RSS, MiB", controller.finish("TERM").rss, 128)
end)
