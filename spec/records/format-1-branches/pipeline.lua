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

local function job(name, command) return kf.job { name = name, command = command or "echo 1 >{{workspace}}/" .. name } end
local polled = job("polled")
while polled:status().state ~= "Succeeded" do
  kf.sleep(0.01)
end
job("unwaited")
pcall(kf.map, { 1 }, function() error(job("raised"):wait()) end)
print(
  kf.any { function() return job("loser", "sleep 600"):wait() end, function() return job("winner"):wait().state end }
)
local staged = kf.tune({
  name = "staged",
  minimize = "m",
  trials = 3,
  space = { x = kf.int(1, 9) },
  trial = function(x, info)
    job(info.name .. "-prep"):wait()
    return job(info.name, info.number == 2 and "false" or "echo m=" .. x.x)
  end,
}):wait()
print(staged.best.value, staged.trials[2].state, job("last"):wait().state)
