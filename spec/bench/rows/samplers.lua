-- Optuna runs in a process of its own, and asks this one for each loss, so both face the very same functions.
local bench = require "spec.bench"
local core = require "kflua.core"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local SEEDS, TRIALS = 50, 60
local ALGORITHMS = { "random", "sobol", "cmaes", "tpe", "multivariate-tpe", "bayesianoptimization" }
local pi, sin = math.pi, math.sin

local function cube(size, low, high)
  local space = {}
  for i = 1, size do
    space["x" .. i] = kf.float(low, high)
  end
  return space
end

-- stylua: ignore
local HARTMANN = {
  { 1.0, { 10, 3, 17, 3.5, 1.7, 8 }, { 1312, 1696, 5569, 124, 8283, 5886 } },
  { 1.2, { 0.05, 10, 17, 0.1, 8, 14 }, { 2329, 4135, 8307, 3736, 1004, 9991 } },
  { 3.0, { 3, 3.5, 1.7, 10, 17, 8 }, { 2348, 1451, 3522, 2883, 3047, 6650 } },
  { 3.2, { 17, 8, 0.05, 10, 0.1, 14 }, { 4047, 8828, 8732, 5743, 1091, 381 } },
}

local function sum(from, to, term) return from > to and 0 or term(from) + sum(from + 1, to, term) end

--- Each gives the regret: its least value is 0.
local PROBLEMS = {
  {
    "Branin",
    { x = kf.float(-5, 10), y = kf.float(0, 15) },
    function(p)
      return (p.y - 5.1 / (4 * pi ^ 2) * p.x ^ 2 + 5 / pi * p.x - 6) ^ 2
        + 10 * (1 - 1 / (8 * pi)) * math.cos(p.x)
        + 10
        - 0.397887
    end,
  },
  {
    "Rosenbrock",
    cube(4, -2, 2),
    function(p)
      return sum(1, 3, function(i) return 100 * (p["x" .. i + 1] - p["x" .. i] ^ 2) ^ 2 + (1 - p["x" .. i]) ^ 2 end)
    end,
  },
  {
    "Hartmann",
    cube(6, 0, 1),
    function(p)
      return 3.32237
        - sum(1, 4, function(i)
          local height, widths, centre = table.unpack(HARTMANN[i])
          return height * math.exp(-sum(1, 6, function(j) return widths[j] * (p["x" .. j] - centre[j] / 1e4) ^ 2 end))
        end)
    end,
  },
  {
    "Levy",
    cube(4, -10, 10),
    function(p)
      local function w(i) return 1 + (p["x" .. i] - 1) / 4 end
      local middle = sum(1, 3, function(i) return (w(i) - 1) ^ 2 * (1 + 10 * sin(pi * w(i) + 1) ^ 2) end)
      return sin(pi * w(1)) ^ 2 + middle + (w(4) - 1) ^ 2 * (1 + sin(2 * pi * w(4)) ^ 2)
    end,
  },
  {
    "log-scaled",
    { lr = kf.float(1e-6, 1, "log"), decay = kf.float(1e-8, 0.1, "log"), eps = kf.float(1e-10, 1e-3, "log") },
    function(p)
      local a, b, c = math.log(p.lr / 3e-3, 10), math.log(p.decay / 2e-6, 10), math.log(p.eps / 1e-8, 10)
      return math.sqrt(a ^ 2 + 0.3 * (b + a / 2) ^ 2 + 0.05 * c ^ 2) + math.max(a - 1, 0) ^ 2
    end,
  },
  {
    "mixed",
    { x = kf.float(-3, 3), y = kf.float(0, 1), n = kf.int(1, 12), c = kf.choice("a", "b", "c", "d") },
    function(p)
      local offset, centre = table.unpack(({ a = { 0.6, -1 }, b = { 0, 1.2 }, c = { 1.5, 0 }, d = { 0.3, 2 } })[p.c])
      return offset + (p.x - centre) ^ 2 + 2 * math.abs(p.y - 0.3) + 0.05 * (p.n - 8) ^ 2
    end,
  },
}

local function with_optuna(problem, job)
  local order = kf.json.encode(tables.merge(job, { space = core.copy(problem[2]) }), { sorted = true })
  local python = os.getenv("OPTUNA_PYTHON")
  local listener <close>, port = core.listen("127.0.0.1", 0)
  local process <close> =
    bench.box:spawn { python, require("spec.support.shell").root .. "/spec/bench/optuna_peer.py", port, order }
  local socket <close> = kf.timeout(120, listener.accept, listener)
  for request in socket.read, socket do
    socket:write(kf.json.encode(problem[3](kf.json.decode(request))) .. "\n")
  end
  return kf.json.decode(process:wait().stdout)
end

--- The best loss, and the median seconds of the last 20 suggestions.
local function with_kflua(problem, algorithm, seed, trials)
  local search, best, times = kf.search { space = problem[2], algorithm = algorithm, seed = seed }, math.huge, {}
  for trial = 1, trials do
    local started = os.clock()
    local params = search:ask()
    times[trial % 20 + 1] = os.clock() - started
    search:tell(params, problem[3](params))
    best = math.min(best, problem[3](params))
  end
  return best, bench.quantile(times, 0.5)
end

bench.row(("Median regret after %d trials, over %d seeds"):format(TRIALS, SEEDS), function()
  local rows, logs = { { "", "Optuna", table.unpack(ALGORITHMS) } }, {}
  for _, problem in ipairs(PROBLEMS) do
    local theirs = bench.quantile(with_optuna(problem, { seeds = SEEDS, trials = TRIALS }).best, 0.5)
    local row = { problem[1], ("%.3g"):format(theirs) }
    for _, algorithm in ipairs(ALGORITHMS) do
      local regrets = {}
      for seed = 1, SEEDS do
        regrets[seed] = with_kflua(problem, algorithm, seed, TRIALS)
      end
      local ours = bench.quantile(regrets, 0.5)
      row[#row + 1], logs[algorithm] =
        ("%.3g"):format(ours), (logs[algorithm] or 0) + math.log(math.max(ours / theirs, 0.1))
    end
    rows[#rows + 1] = row
  end
  io.write(require("kflua.base.format").indent(kf.format.table(rows), "  "), "\n")
  for _, algorithm in ipairs(ALGORITHMS) do
    bench.figure(
      algorithm .. ", to Optuna's TPE",
      math.exp(logs[algorithm] / #PROBLEMS),
      ({ tpe = 1.25, bayesianoptimization = 0.5 })[algorithm]
    )
  end
  for _, problem in ipairs { PROBLEMS[1], PROBLEMS[3] } do
    local theirs = with_optuna(problem, { seeds = 1, trials = 520 }).seconds
    for _, algorithm in ipairs { "tpe", "multivariate-tpe", "cmaes", "bayesianoptimization" } do
      bench.figure(
        ("time after 500 trials: %s, %s"):format(problem[1], algorithm),
        select(2, with_kflua(problem, algorithm, 1, 520)) / theirs,
        1
      )
    end
  end
end)
