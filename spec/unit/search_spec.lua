local decide = require "kflua.steps.tune.decide"
local expect = require "spec.support.expect"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local ALGORITHMS = {
  "random",
  "grid",
  "sobol",
  "tpe",
  "multivariate-tpe",
  "bayesianoptimization",
  "cmaes",
  { "hyperband", resource_name = "n" },
}

local function minimum(algorithm, seed, trials)
  local search, best =
    kf.search {
      space = { x = kf.float(-5, 5), y = kf.float(1e-3, 1e3, "log") },
      algorithm = algorithm,
      seed = seed,
      direction = "maximize",
    }, math.huge
  for _ = 1, trials do
    local p = search:ask()
    local loss = (p.x - 2) ^ 2 + (math.log(p.y, 10) + 1) ^ 2
    search:tell(p, -loss)
    best = math.min(best, loss)
  end
  return best
end

describe("kf.search", function()
  for _, algorithm in ipairs(ALGORITHMS) do
    local name = algorithm[1] or algorithm

    it(name .. " stays on its steps, never repeats, and follows its seed", function()
      local function draw(seed)
        local space = {
          n = kf.int(1, 9),
          lr = kf.float(0.1, 0.95, { step = 0.2 }),
          size = kf.int(1, 1000, "log"),
          kind = kf.choice("a", false, { 1 }),
        }
        local search, seen, order, pending = kf.search { space = space, algorithm = algorithm, seed = seed }, {}, {}, {}
        for i = 1, 70 do
          local p = search:ask()
          if p then
            local key = kf.json.encode(p, { sorted = true })
            assert(not seen[key] and tables.set("0.1 0.3 0.5 0.7 0.9")[kf.json.encode(p.lr)], key)
            assert(math.type(p.size) == "integer" and p.size >= 1 and p.size <= 1000 and p.n >= 1 and p.n <= 9, key)
            seen[key], order[#order + 1], pending[#pending + 1] = true, key, p
          end
          local done = (#pending == 4 or not p) and table.remove(pending, 1)
          if done then search:tell(done, i % 9 > 0 and done.lr + done.n + done.size or nil) end
        end
        return table.concat(order)
      end
      assert.equal(draw(1), draw(1))
      assert.not_equal(draw(1), draw(2))
    end)

    it(name .. " uses up a small space, and says so", function()
      local search, count =
        kf.search {
          space = { n = kf.int(1, 3), c = kf.choice { "a", "b", "c", "d", "e" } },
          algorithm = algorithm,
          seed = 1,
        }, 0
      for p in search.ask, search do
        count = count + 1
        search:tell(p, p.n)
      end
      assert.same({ 15, "exhausted" }, { count, select(2, search:ask()) })
    end)
  end

  it("the samplers that learn beat chance", function()
    local function typical(algorithm)
      local results = tables.map(
        { 1, 2, 3, 4, 5, 6, 7 },
        function(seed) return minimum(algorithm, seed, algorithm == "bayesianoptimization" and 25 or 120) end
      )
      table.sort(results)
      return results[4]
    end
    local chance = typical("random")
    for _, algorithm in ipairs { "tpe", "multivariate-tpe", "bayesianoptimization", "cmaes" } do
      assert(typical(algorithm) < chance / 4, algorithm)
    end
  end)

  it("sobol puts one point in each of 64 slices of each dimension", function()
    local search, slices =
      kf.search {
        space = { a = kf.float(0, 64), b = kf.float(64, 128), c = kf.float(128, 192), d = kf.float(192, 256) },
        algorithm = "sobol",
      }, {}
    for _ = 1, 64 do
      for _, value in pairs(search:ask()) do
        slices[math.floor(value) + 1] = 1
      end
    end
    assert.equal(("1"):rep(256), table.concat(slices, "", 1, 256))
  end)

  it("hyperband waits for a rung, and promotes its best", function()
    local search, rung =
      kf.search {
        space = { x = kf.float(0, 1), epochs = kf.int(1, 9) },
        algorithm = { "hyperband", resource_name = "epochs" },
        seed = 1,
      }, {}
    for p in search.ask, search do
      rung[#rung + 1] = p
    end
    assert.same({ 9, 1, "waiting" }, { #rung, rung[9].epochs, select(2, search:ask()) })
    table.sort(rung, function(a, b) return a.x < b.x end)
    for _, p in ipairs(rung) do
      search:tell(p, p.x)
    end
    for i = 1, 3 do
      local p = search:ask()
      assert.equal(3, p.epochs)
      assert.near(rung[i].x, p.x, 1e-12)
    end
  end)

  it("refuses what cannot be searched", function()
    expect.raises("Usage", "min (2) is above max (1)", kf.float, 2, 1)
    expect.raises("Usage", "a log scale needs", kf.int, 0, 5, "log")
    expect.raises(
      "Usage",
      "a grid needs a step for x",
      kf.search,
      { space = { x = kf.float(0, 1) }, algorithm = "grid" }
    )
    expect.raises(
      "Usage",
      "unknown option 'gama' (did you mean 'gamma'?)",
      kf.search,
      { space = { x = kf.int(0, 1) }, algorithm = { "tpe", gama = 0.2 } }
    )
  end)
end)

describe("an experiment's decisions", function()
  local function trials(state, curves)
    return tables.map(
      curves,
      function(curve, i) return { number = i, name = "t" .. i, state = state, curve = curve, value = curve[1] } end
    )
  end

  it("median stop compares with the median of those that have succeeded, from start_step on", function()
    local experiment, done =
      { direction = "maximize", early_stopping = { name = "median" } },
      trials("Succeeded", { { 0.2 }, { 0.3 }, { 1.0 } })
    local function stops(curve) return decide.should_stop(experiment, done, { curve = curve }, #curve) end
    assert.same(
      { false, true, false },
      { stops { 0, 0, 0 }, stops { 0.1, 0.2, 0.25, 0.1 }, stops { 0.1, 0.3, 0.2, 0.2 } }
    )
    done[3].state = "EarlyStopped"
    assert.is_false(stops { 0, 0, 0, 0 })
  end)

  it("successive halving keeps the best third, at its rungs alone", function()
    local experiment, others =
      { direction = "minimize", early_stopping = { name = "asha" } }, trials("Running", { { 5, 5, 3 }, { 6, 6, 6 } })
    local function stops(curve) return decide.should_stop(experiment, others, { curve = curve }, #curve) end
    assert.same(
      { true, false, false, true, true },
      { stops { 5.5 }, stops { 4 }, stops { 9, 9 }, stops { 4, 4, 4 }, stops { 0 / 0 } }
    )
  end)

  it("max_failed of 0 acts as 1, and running trials take up room", function()
    local experiment = { direction = "minimize", max_failed = 0, parallelism = 3, trials = 4 }
    assert.is_nil(decide.verdict(experiment, trials("Succeeded", { { 1 } })))
    assert.equal("Failed", decide.verdict(experiment, trials("Failed", { {} })).state)
    assert.same({ 1, 1 }, {
      decide.room(experiment, trials("Running", { {}, {} })),
      decide.room(experiment, trials("Failed", { {}, {}, {} })),
    })
  end)
end)
