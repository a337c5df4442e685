local kf = require "kflua"

---@param step kflua.StepSummary
---@return string
local function detail(step)
  local parts = {}
  if step.size then parts[1] = ("%d/%d succeeded"):format(step.succeeded or 0, step.size) end
  if (step.attempts or 1) > 1 then parts[#parts + 1] = step.attempts .. " attempts" end
  if step.reason and step.reason ~= "Error" then parts[#parts + 1] = step.reason end
  parts[#parts + 1] = step.message and step.message:match("[^\n]+")
  return table.concat(parts, "; ")
end

---@param run table
---@return string
local function describe(run)
  local now = kf.time.now()
  local facts = {
    { "Run:", run.id },
    { "Script:", run.path or run.script },
    { "User:", run.user or "-" },
    { "State:", run.state },
    { "Started:", kf.time.format(run.created_at) },
  }
  if next(run.params) then facts[#facts + 1] = { "Parameters:", kf.json.encode(run.params, { sorted = true }) } end
  facts[#facts + 1] = run.driver and { "Driver:", run.driver }
  facts[#facts + 1] = run.message and { "Message:", run.message:match("[^\n]*") }
  local steps = { { "STEP", "KIND", "STATE", "DURATION", "DETAIL" } }
  for i, step in ipairs(run.steps) do
    local duration = (step.finished_at or run.finished_at or now) - step.created_at
    steps[i + 1] = { step.name, step.kind, step.state, kf.format.duration(duration), detail(step) }
  end
  return kf.format.table(facts) .. "\n" .. kf.format.table(steps)
end

---@param job table
---@return string
local function describe_job(job)
  local facts = {
    { "Name:", job.name },
    { "Status:", job.status },
    { "Namespace:", job.namespace },
    { "Priority:", job.priority or "N/A" },
    { "Trainer:", job.trainer:upper() },
    { "Duration:", kf.format.duration(kf.duration(job.duration)) },
    { "CreateTime:", os.date("%Y-%m-%d %H:%M:%S", job.creationTimestamp) },
    { "GPUs:", ("%d allocated, %d requested"):format(job.allocatedGPUs, job.requestGPUs) },
  }
  facts[#facts + 1] = job.user and { "User:", job.user }
  facts[#facts + 1] = job.reason and { "Reason:", job.reason }
  facts[#facts + 1] = job.message and { "Message:", job.message }
  facts[#facts + 1] = job.tensorboard and { "Tensorboard:", job.tensorboard }
  local instances, events =
    { { "NAME", "STATUS", "AGE", "IS_CHIEF", "GPU(Requested)", "NODE" } }, { { "SOURCE", "TYPE", "AGE", "MESSAGE" } }
  for i, pod in ipairs(job.instances) do
    instances[i + 1] =
      { pod.name, pod.status, kf.format.duration(kf.duration(pod.age)), pod.chief, pod.requestGPUs, pod.node or "N/A" }
  end
  for i, event in ipairs(job.events or {}) do
    events[i + 1] =
      { event.source, event.type, kf.format.duration(kf.time.now() - kf.time.parse(event.time)), event.message }
  end
  return ("%s\nInstances:\n%s%s"):format(
    kf.format.table(facts),
    kf.format.table(instances),
    job.events and "\nEvents:\n" .. kf.format.table(events) or ""
  )
end

---@type kflua.CommandScript
return {
  summary = "Show a run and its steps, and why any is waiting; or a job and its pods.",
  example = "kflua get pipeline-3fa9c1",
  arguments = function(parser)
    parser:argument("name", "A run's id, or a job's name.")
    parser:option("-T --type", "The job's kind."):argname("KIND")
    parser:flag("-e --events", "Show the job's events too.")
    parser:flag("-g --gpus"):hidden(true) -- Arena's; they are always shown
  end,
  run = function(args)
    if not args.type and kf.runs.exists(args.name) then
      if args.events then error(kf.error("Usage", "--events is for a job, and this is a run")) end
      return kf.show(kf.runs.get(args.name), describe)
    end
    kf.show(kf.jobs.get(args.name, { type = args.type, events = args.events }), describe_job)
  end,
}
