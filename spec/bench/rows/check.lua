local bench = require "spec.bench"
local kf = require "kflua"
local shell = require "spec.support.shell"

local POLICIES =
  [[policies: { allowed-registries: { registries: [localhost] }, no-latest-tag: true, required-resources: { requests: [], limits: [] },
  max-gpus: { limit: 8 }, required-labels: { labels: [] }, no-privileged: true, max-run-time: { limit: 1h }, defaults: { ttl: 1h } }]]

bench.row("kflua check, with all the stock policies", function()
  local contenders = {}
  bench.box:write("kflua.yaml", POLICIES)
  for place, size in ipairs { 1000, 10000 } do
    local pods = {}
    for i = 1, size do
      pods[i] = bench.pod("p" .. i, 800)
    end
    local words = { shell.kflua, "check", bench.box:write(size .. ".yaml", kf.format.manifests(pods)) }
    contenders[place] =
      bench.command(size .. " manifests", words, ("objects: %d, policies: 8, violations: 0"):format(size))
  end
  local small, large = bench.compare(5, table.unpack(contenders))
  bench.figure("wall for ten times the work, times", large.wall / small.wall, 12)
  bench.box:write("spin.lua", "return { validate = function() while true do end end }")
  local words = {
    "sh",
    "-c",
    '"$0" check --policy spin.lua "$1"; test $? = 3',
    shell.kflua,
    bench.json("pod.json", bench.pod("p", 800)),
  }
  local loop = bench.compare(5, bench.command("a policy that loops", words, "[spin]"))
  bench.figure("seconds to deny for an endless loop", loop.wall, 1)
end)
