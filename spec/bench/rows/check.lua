local bench = require "spec.bench"
local kf = require "kflua"
local shell = require "spec.support.shell"

local POLICIES =
  [[policies: { allowed-registries: { registries: [localhost] }, no-latest-tag: true, required-resources: { requests: [], limits: [] },
  max-gpus: { limit: 8 }, required-labels: { labels: [] }, no-privileged: true, max-run-time: { limit: 1h }, defaults: { ttl: 1h } }]]

bench.row("kflua check, with all the stock policies", function()
  local results = {}
  bench.box:write("kflua.yaml", POLICIES)
  for _, size in ipairs { 1000, 10000 } do
    local pods = {}
    for i = 1, size do
      pods[i] = bench.pod("p" .. i, 800)
    end
    local words = { shell.kflua, "check", bench.box:write("pods.yaml", kf.format.manifests(pods)) }
    results[size] =
      bench.command(size .. " manifests", 5, words, ("objects: %d, policies: 8, violations: 0"):format(size))
  end
  bench.figure("wall for ten times the work, times", results[10000].wall / results[1000].wall, 12)
  bench.box:write("spin.lua", "return { validate = function() while true do end end }")
  local words = {
    "sh",
    "-c",
    '"$0" check --policy spin.lua "$1"; test $? = 3',
    shell.kflua,
    bench.json("pod.json", bench.pod("p", 800)),
  }
  bench.figure("seconds to deny for an endless loop", bench.command("a policy that loops", 5, words, "[spin]").wall, 1)
end)
