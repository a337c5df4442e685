-- Trains with torch.distributed on two nodes. If either dies, both start again from the checkpoint in the workspace.
local kf = require "kflua"

local p =
  kf.params { via = "jobs", epochs = 40, crash_at = { default = -1, help = "Rank 1 is killed once, in this epoch." } }

local result = kf.pytorch({
  name = "train",
  workers = 2,
  retries = 1,
  via = p.via,
  files = { "ddp.py" },
  command = { "python3", "ddp.py", p.epochs, p.crash_at },
}):wait()
print(kf.json.encode({ attempts = result.attempts, outputs = result.outputs }, { sorted = true }))
