local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local proxy = require "spec.support.proxy"

local EVENTS, STAGES = 36000, 6 -- an hour of ten a second
local WATCHER = [[for event in kf.client():watch("configmaps") do
  if event.type == "ADDED" and event.object.metadata.name:find("^stage") then print(event.object.metadata.name) end
end]]

bench.row("An hour of watch churn, sped up", function()
  local client, front <close> = cluster.admin(), proxy.start()
  local function map(name)
    return { apiVersion = "v1", kind = "ConfigMap", metadata = { name = name }, data = { text = ("x"):rep(1000) } }
  end
  front.set { cut = 0.005, gone = 0.3 }
  local watcher = bench.start {
    require("spec.support.shell").kflua,
    "--kubeconfig",
    proxy.kubeconfig(bench.box, { server = front.url }),
    bench.script("watch.lua", WATCHER),
  }
  local probes = {}
  for stage = 1, STAGES do
    bench.each(
      EVENTS // STAGES // 2,
      function(i) client:delete("cm", client:create(map(("m-%d-%d"):format(stage, i))).metadata.name) end
    )
    client:create(map("stage" .. stage))
    watcher:await("stage" .. stage)
    probes[stage] = bench.probe(watcher.own_pid)
    print(
      ("  after %5d events: RSS %.1f MiB, %d descriptors"):format(
        stage * EVENTS // STAGES,
        probes[stage].rss,
        probes[stage].descriptors
      )
    )
  end
  watcher.finish("TERM")
  bench.figure("watches begun", front.counts().watch)
  bench.figure("RSS at the end, to that after a third", probes[STAGES].rss / probes[2].rss, 1.1)
  bench.figure("descriptors gained", probes[STAGES].descriptors - probes[2].descriptors, 1) -- a list's connection may be open
end)
