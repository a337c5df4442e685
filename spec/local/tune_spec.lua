local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

describe("kf.tune", function()
  local function tune(options)
    local base = {
      name = "s",
      minimize = "m",
      algorithm = "grid",
      trial = function(p) return { command = { "echo", p.line } } end,
    }
    return kf.run(
      { backend = "local", home = shell.sandbox().env.KFLUA_HOME },
      function() return kf.tune(tables.merge(base, options)):settle() end
    )
  end

  it("reads each way of writing a number exactly, and takes neither nan nor another name", function()
    local wanted =
      { ["m=-7.5e-05"] = -7.5e-05, ["m=888"] = 888, ["m=.98"] = 0.98, ["m=1.2E+32"] = 1.2e32, ['{"m": 0.9}'] = 0.9 }
    local result, values =
      tune { goal = -1, space = { line = kf.choice(tables.append(core.keys(wanted), { "m=nan", "val/m=-5" })) } }, {}
    for _, trial in ipairs(result.trials) do
      values[trial.params.line] = trial.value
    end
    assert.same({ 7, wanted, -7.5e-05 }, { #result.trials, values, result.best.value })
  end)

  it("fails if no trial gives a value, and shows the format", function()
    local result = tune { space = { line = kf.choice("a", "b") } }
    assert.equal("Failed", result.state)
    expect.contains(
      result.message,
      '2 of 2 trials failed; s-1: it never reported m: expected a line such as m=0.5 or {"m": 0.5}'
    )
  end)

  it("runs a 3x3 grid once and ends", function()
    local result, seen =
      tune {
        trials = 20,
        parallelism = 2,
        space = { a = kf.int(1, 3), b = kf.int(1, 3) },
        trial = function(p) return { command = { "echo", "m=" .. p.a .. p.b } } end,
      }, {}
    for _, trial in ipairs(result.trials) do
      seen[tostring(trial.value)] = true
    end
    assert.same({ 9, 9, { a = 1, b = 1 } }, { #result.trials, #core.keys(seen), result.best.params })
  end)

  it("stops running trials at its goal, and takes any step for a trial", function()
    local function trial(p, info)
      return kf.pytorch { name = info.name, workers = 2, command = p.x == 1 and "echo m=$RANK" or "exec sleep 600" }
    end
    local result = tune { goal = 0, space = { x = kf.int(1, 3) }, trial = trial }
    assert.same({ 0, 2 }, { result.best.value, require("kflua.steps.tune.decide").tally(result.trials).Cancelled })
  end)

  it("stops a bad trial while it runs, and heeds the strategy", function()
    local function trial(_, info)
      return {
        command = info.number < 4 and "echo m=1; echo m=2" or "for i in 1 2 3 4; do echo m=9; done; exec sleep 600",
      }
    end
    local result = tune {
      parallelism = 1,
      strategy = "latest",
      early_stopping = "median",
      space = { x = kf.int(1, 4) },
      trial = trial,
    }
    assert.same({ 2, "EarlyStopped", 9 }, { result.best.value, result.trials[4].state, result.trials[4].value })
  end)

  it("takes a user's algorithm, whose error ends the search", function()
    local told = {}
    local algorithm = { tell = function(_, _, value) told[#told + 1] = value end }
    function algorithm.ask() return #told < 2 and { line = "m=" .. #told } or error("out of ideas") end
    local result = tune { algorithm = algorithm, parallelism = 1 }
    assert.same({ "Failed", { 0, 1 } }, { result.state, told })
    expect.contains(result.message, "out of ideas")
  end)

  it("carries on when `trials` is raised, and starts again when the trial has changed", function()
    local box = shell.sandbox(
      { ["t.sh"] = "echo $1 >>$KFLUA_WORKSPACE/log; echo m=$1" },
      { "--local", "--run-id", "r" }
    )
    box:script [[print(#kf.tune({ name = "s", minimize = "m", space = { x = kf.float(0, 1) }, trials = kf.params({ n = 3 }).n,
      trial = function(p) return { files = { "t.sh" }, command = { "sh", "t.sh", p.x } } end }):wait().trials)]]
    local function run(n)
      return {
        box:ok({ "p.lua", "--n", n }).stdout,
        select(2, box:read(".state/workspaces/default/r/log"):gsub("\n", "")),
      }
    end
    assert.same({ { "3\n", 3 }, { "3\n", 3 }, { "5\n", 5 } }, { run(3), run(3), run(5) })
    box:write("t.sh", box:read("t.sh") .. " # edited")
    assert.same({ "5\n", 10 }, run(5))
  end)
end)

describe("an Experiment", function()
  it("with a range that is upside down is refused", function()
    local text = core.fs.read("examples/katib/experiment.yaml"):gsub('min: "1"', 'min: "5"')
    expect.exit(
      shell.sandbox():run { "submit", "-f", "-", "--local", stdin = text },
      2,
      "spec.parameters: x: min (5) is above max (4)"
    )
  end)
end)
