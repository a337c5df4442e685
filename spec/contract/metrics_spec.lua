local backends = require "spec.support.backends"
local kf = require "kflua"

backends("node", "metrics", function(world)
  it("are read whole from a bar that never ends its line, and not from a killed process's last word", function()
    local box = world.sandbox()
    box:script [[
      local bar = 'BEGIN { for (i = 0; i < 20000; i++) printf "\\r%d [9.5it/s, loss=%d.25]", i, 500 + i % 400 }'
      local search = kf.tune { name = "s", minimize = "loss", trials = 1, space = { x = kf.int(1, 2) },
        trial = function() return { command = { "awk", bar } } end }
      local ended = kf.job { name = "ended", command = "printf 'a=1\\ra=0.25'" }
      local killed = kf.job { name = "killed", command = "sh -c 'printf \"a=1\\ra=0.2\"; kill -9 $$' 2>&- & wait $! 2>&-" }
      local best = search:wait().best
      print(best.value, best.metrics.loss, ended:wait().metrics.a, killed:settle().metrics.a)
    ]]
    assert.equal("500.25\t899.25\t0.25\t1\n", box:ok({ "-q", "p.lua" }).stdout)
  end)

  it("are those that the option names, and a trial's objective", function()
    local box = world.sandbox()
    box:script [[
      kf.defaults { metrics = { "acc" }, command = { "printf", "%s\\n", "- loss: 1 - acc: 2", "lr=3 loss=4" } }
      local job, array = kf.job { name = "job" }, kf.array { name = "array", items = { 1 }, metrics = { "lr" } }
      local group = kf.pytorch { name = "group", workers = 1, via = "jobs" }
      local search = kf.tune { name = "s", minimize = "loss", trials = 1, space = { x = kf.int(1, 2) },
        trial = function() return {} end }
      local best = search:wait().best
      kf.show { job:wait().metrics, array:wait().items[1].metrics, group:wait().metrics, best.metrics, best.value }
    ]]
    local shown = kf.json.decode(box:ok({ "-o", "json", "p.lua" }).stdout)
    assert.same({ { acc = 2 }, { lr = 3 }, { acc = 2 }, { acc = 2, loss = 4 }, 4 }, shown)
  end)
end)
