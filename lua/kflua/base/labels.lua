--- The keys of kflua's own labels and annotations. Objects in users' clusters carry them, so none may be respelt.
local KEYS = {
  -- Labels.
  run = "kflua/run", -- the run's id, on everything that it makes
  record = "kflua/record", -- "header" or "segment"
  script = "kflua/script",
  step = "kflua/step", -- also an annotation with the whole name, if that is no label's value
  attempt_name = "kflua/key",
  attempt = "kflua/attempt", -- its number
  index = "kflua/index", -- of an array's item
  role = "kflua/role", -- in a training job
  tensorboard = "kflua/tensorboard",
  submitted = "kflua/submitted", -- on a job that has no run

  -- Annotations of steps and jobs.
  origin = "kflua/origin",
  run_namespace = "kflua/run-namespace", -- on an object that is in another one than its run
  main = "kflua/main", -- the container whose end is the pod's
  ttl = "kflua/ttl",
  clean_pods = "kflua/clean-pods",
  timeout = "kflua/timeout",
  start_timeout = "kflua/start-timeout",
  parallelism = "kflua/parallelism", -- how many such pods run at once
  gang = "kflua/gang", -- how many pods must run together
  other_gpus = "kflua/other-gpus", -- those of the job's other roles

  -- Annotations of the controller, of kf.resource and of the local backend.
  holder = "kflua/holder",
  restarts = "kflua/restarts",
  restarted_pods = "kflua/restarted-pods",
  curve = "kflua/curve", -- a Trial's reports so far
  stop = "kflua/stop", -- asks a Trial to stop
  waiting = "kflua/waiting", -- since when a Trial waits, and why
  applied = "kflua/applied",
  node = "kflua/node", -- the process that runs a local object
}

--- Whether a key is of the kind that users may not set.
---@param key string
---@return boolean
function KEYS.is_reserved(key) return key:find("^kflua/") ~= nil end

return KEYS
