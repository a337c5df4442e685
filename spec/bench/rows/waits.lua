local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local core = require "kflua.core"
local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local WAITER = [[for i = 1, kf.params({ size = 0 }).size do
    kf.spawn(function() kf.client():wait("pod", "p" .. i, { condition = "Done" }) print(i) end)
  end
  kf.client():wait("pod", "p1", { test = next })
  print("ready")
  kf.sleep("1h")]]
local DONE = { status = { conditions = { { type = "Done", status = "True" } } } }

--- Starts a program, which ends when the result is closed. That has its `pid`, and the time at which each line came.
local function listen(words)
  local command = { "sh", "-c", 'echo $$; exec "$@"', "sh", table.unpack(words) }
  local child, output = core.process.start(command, { "HOME=" .. bench.box.path })
  local next_line = require("kflua.base.log_lines").each { next = function() return output:read() end }
  local pid, heard = next_line(), {}
  local reader = kf.spawn(function()
    for line in next_line do
      heard[line] = core.now()
    end
  end)
  local program = tables.closer(function()
    reader:cancel()
    child:close()
  end)
  program.pid, program.heard = pid, heard
  return program
end

local function heard(program, line)
  return shell.eventually(line, function() return program.heard[line] end)
end

--- Changes each pod in turn, and times the wake-ups in milliseconds. A process for each wait would not fit a thousand
--- times, so kubectl waits for every `stride`th pod, beside kflua.
local function measure(size, stride)
  local client, changed, result = cluster.namespace(), {}, { ours = {}, shared = {}, theirs = {} }
  bench.each(size, function(i) client:create(bench.pod("p" .. i, 800)) end)
  local script = bench.script("wait.lua", WAITER)
  local waiter <close> = listen(bench.kflua("-n", client.namespace, script, "--size", tostring(size)))
  heard(waiter, "ready")
  kf.sleep(1)
  local before = bench.probe(waiter.pid)
  kf.sleep(5)
  result.idle_cpu, result.connections = bench.probe(waiter.pid).cpu - before.cpu, shell.connections(waiter.pid)
  for i = 1, size do
    local kubectl <close> = i % stride == 0
      and listen(bench.kubectl("-n", client.namespace, "wait", "--for=condition=Done", "pod/p" .. i))
    if kubectl then kf.sleep(0.4) end -- for it to begin its watch
    changed[i] = core.now()
    client:patch("pod", "p" .. i, DONE, { subresource = "status" })
    result.theirs[#result.theirs + 1] = kubectl
        and (heard(kubectl, ("pod/p%d condition met"):format(i)) - changed[i]) * 1000
      or nil
  end
  for i = 1, size do
    result.ours[i] = (heard(waiter, tostring(i)) - changed[i]) * 1000
    result.shared[#result.shared + 1] = i % stride == 0 and result.ours[i] or nil
  end
  return tables.merge(result, bench.probe(waiter.pid))
end

local function show(name, delays)
  print(("  %-44s median %.1f ms  p99 %.1f ms"):format(name, bench.quantile(delays, 0.5), bench.quantile(delays, 0.99)))
end

bench.row("1,000 waits, from status change to wake-up", function()
  local small, large = measure(1000, 4), measure(10000, math.maxinteger)
  show("kflua, 1,000", small.ours)
  show("kflua, 10,000", large.ours)
  show("kubectl wait, 250 of the 1,000", small.theirs)
  show("kflua, the same 250", small.shared)
  bench.figure("p99, to kubectl's", bench.quantile(small.shared, 0.99) / bench.quantile(small.theirs, 0.99), 1)
  bench.figure("connections", small.connections, 1)
  bench.figure("CPU in 5 idle seconds, ms", small.idle_cpu * 1000, 1)
  bench.figure("RSS, MiB", small.rss)
  bench.figure("CPU for ten times the work, times", large.cpu / small.cpu, 12)
end)
