local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local kf = require "kflua"
local shell = require "spec.support.shell"

local WAITER = [[local waits = {}
  for i = 1, kf.params({ size = 0 }).size do
    waits[i] = function() kf.client():wait("pod", "p" .. i, { condition = "Done" }) print(i, kf.time.now()) end
  end
  kf.spawn(function() kf.client():wait("pod", "p1", { test = next }) print("ready") end)
  kf.all(waits)]]
local DONE = { status = { conditions = { { type = "Done", status = "True" } } } }

local function change(client, i)
  local time = kf.time.now()
  client:patch("pod", "p" .. i, DONE, { subresource = "status" })
  return time
end

local function prepare(size)
  local client = cluster.namespace()
  bench.each(size, function(i) client:create(bench.pod("p" .. i, 800)) end)
  return client
end

--- The milliseconds from just before each change to its wake-up.
local function with_kflua(size)
  local client, changed, delays = prepare(size), {}, {}
  local waiter = bench.start(bench.kflua("-n", client.namespace, bench.script("wait.lua", WAITER), "--size", size))
  waiter:await("ready")
  kf.sleep(1)
  local before, connections = bench.probe(waiter.own_pid), shell.connections(waiter.own_pid)
  kf.sleep(5)
  local idle_cpu = bench.probe(waiter.own_pid).cpu - before.cpu
  for i = 1, size do
    changed[i] = change(client, i)
  end
  local result = waiter.finish()
  for i, time in result.stdout:gmatch("(%d+)\t(%S+)") do
    delays[#delays + 1] = (time - changed[tonumber(i)]) * 1000
  end
  assert(#delays == size)
  return delays, result, connections, idle_cpu
end

-- A process for each wait would not fit a thousand times, so these are one after another.
local function with_kubectl(size)
  local client, delays = prepare(size), {}
  for i = 1, size do
    local words = bench.kubectl("-n", client.namespace, "wait", "--for=condition=Done", "pod/p" .. i)
    local child <close>, output = require("kflua.core").process.start(words, { "HOME=" .. bench.box.path })
    kf.sleep(0.4)
    local time = change(client, i)
    assert(output:read():find("condition met"))
    delays[i] = (kf.time.now() - time) * 1000
    child:reap()
  end
  return delays
end

bench.row("1,000 waits, from status change to wake-up", function()
  local theirs = with_kubectl(100)
  local ours, small, connections, idle_cpu = with_kflua(1000)
  local more, large = with_kflua(10000)
  for _, each in ipairs { { "kflua", ours }, { "kflua, 10,000", more }, { "kubectl wait, 100", theirs } } do
    print(
      ("  %-44s median %.1f ms  p99 %.1f ms"):format(
        each[1],
        bench.quantile(each[2], 0.5),
        bench.quantile(each[2], 0.99)
      )
    )
  end
  bench.figure("p99, to kubectl's", bench.quantile(ours, 0.99) / bench.quantile(theirs, 0.99), 1)
  bench.figure("connections", connections, 1)
  bench.figure("CPU in 5 idle seconds, ms", idle_cpu * 1000, 1)
  bench.figure("RSS, MiB", small.rss)
  bench.figure("CPU for ten times the work, times", large.cpu / small.cpu, 12)
end)
