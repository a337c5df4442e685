-- Fits a curve: makes a data set, computes features for each shard, searches for a model, and trains it on two nodes.
-- It needs python3 and nothing else.
local kf = require "kflua"

local p = kf.params { shards = 4, trials = 12, good_enough = 0.05 }
kf.defaults { memory = "256Mi" }

local prep = kf.job({ name = "prep", files = { "prep.py" }, command = { "python3", "prep.py", p.shards } }):wait()

kf.array({
  name = "features",
  items = prep.outputs.shards,
  retries = 1,
  memory = { "256Mi", "1Gi" },
  files = { "features.py" },
  command = { "python3", "features.py", "{{item}}", "{{workspace}}" },
}):wait()

local function train(x)
  return { files = { "train.py" }, command = { "python3", "train.py", "--lr", x.lr, "--degree", x.degree } }
end

local best = kf.tune({
  name = "search",
  minimize = "loss",
  trials = p.trials,
  parallelism = 4,
  seed = 1,
  trial = train,
  space = { lr = kf.float(1e-3, 1, "log"), degree = kf.int(1, 8) },
})
  :wait().best
print(("best model: degree %d, lr %.3g, loss %.4f"):format(best.params.degree, best.params.lr, best.value))

if best.value < p.good_enough then
  local final = train(best.params)
  local trained = kf.pytorch({ name = "final", workers = 2, files = final.files, command = final.command }):wait()
  print(("trained on %d nodes: loss %.4f"):format(trained.outputs.nodes, trained.metrics.loss))
else
  print("no model is good enough to train")
end
