local bench = require "spec.bench"
local shell = require "spec.support.shell"

local SCRIPT =
  'print(kf.array({ name = "a", size = kf.params({ size = 0 }).size, parallelism = 2, command = { "true" } }):wait().succeeded .. " done")'

bench.row("1,000 local `true` items, 2 at a time, recorded", function()
  local function kflua(size, runs)
    return bench.command(
      "kflua, " .. size,
      runs,
      { shell.kflua, "--local", bench.script("items.lua", SCRIPT), "--size", size },
      size .. " done"
    )
  end
  local ours = kflua(1000, 5)
  local parallel = bench.command(
    "GNU parallel, with a job log",
    5,
    { "sh", "-c", "seq 1000 | parallel -j2 --joblog log true && wc -l <log" },
    "1001"
  )
  local xargs =
    bench.command("xargs", 5, { "sh", "-c", "seq 1000 | xargs -t -P2 -n1 true 2>log && wc -l <log" }, "1000")
  local large = kflua(10000, 3)
  bench.figure("wall, to GNU parallel's", ours.wall / parallel.wall, 0.5)
  bench.figure("wall, to xargs'", ours.wall / xargs.wall)
  bench.figure("wall for ten times the work, times", large.wall / ours.wall, 12)
end)
