local kf = require "kflua"

local p = kf.params { size = 1 }
local flaky =
  kf.job { name = "flaky", retries = 1, command = "echo m=nan; echo 7 >$KFLUA_OUTPUT; test $KFLUA_ATTEMPT = 2" }
local items = kf.array({ name = "items", size = p.size, command = "echo {{index}} >$KFLUA_OUTPUT" }):wait()
local _, winner = kf.any { kf.job { name = "slow", command = "sleep 600" }, flaky }
local group = kf.pytorch({ name = "group", workers = 2, command = "echo rank=$RANK" }):wait()
local search = kf.tune({
  name = "search",
  maximize = "m",
  algorithm = "grid",
  space = { x = kf.int(1, 3) },
  trial = function(x) return { command = { "echo", "m=" .. x.x } } end,
}):wait()
print(
  flaky:wait().outputs,
  #items.items,
  winner,
  group.metrics.rank,
  search.best.value,
  kf.once("clock", function() return nil, os.time() end)
)
