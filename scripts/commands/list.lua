local kf = require "kflua"

---@param run kflua.RunSummary
---@return any[]
local function run_row(run)
  local now = kf.time.now()
  local ended = run.finished_at or run.driver and now or run.seen_at
  return {
    run.id,
    run.state,
    run.script,
    kf.format.duration(now - run.created_at),
    kf.format.duration(ended - run.created_at),
    run.user or "-",
  }
end

---@param job table
---@return any[]
local function job_row(job)
  local node, is_active = "N/A", job.status == "PENDING" or job.status == "RUNNING"
  for _, instance in ipairs(job.instances) do
    node = instance.chief and instance.nodeIP or node
  end
  local duration = kf.format.duration(kf.duration(job.duration))
  return {
    job.name,
    job.status,
    job.trainer:upper(),
    duration,
    job.requestGPUs,
    is_active and job.allocatedGPUs or "N/A",
    node,
    job.user or "-",
  }
end

---@param heading string[]
---@param entries table[]
---@param row fun(entry: table): any[]
---@param all_namespaces? boolean
---@return string
local function tabulate(heading, entries, row, all_namespaces)
  local rows = { all_namespaces and { "NAMESPACE", table.unpack(heading) } or heading }
  for i, entry in ipairs(entries) do
    rows[i + 1] = all_namespaces and { entry.namespace, table.unpack(row(entry)) } or row(entry)
  end
  return kf.format.table(rows)
end

local RUNS = { "RUN", "STATE", "SCRIPT", "AGE", "DURATION", "USER" }
local JOBS = { "NAME", "STATUS", "TRAINER", "DURATION", "GPU(Requested)", "GPU(Allocated)", "NODE", "USER" }

---@type kflua.CommandScript
return {
  summary = "List runs and submitted jobs, the newest first.",
  aliases = { "ls" },
  example = "kflua list -A -o json",
  arguments = function(parser)
    parser:flag("-A --all-namespaces --allNamespaces", "In every namespace."):target("all_namespaces")
    parser:option("-T --type", "Only jobs of this kind."):argname("KIND")
    parser:flag("--mine", "Only what you started.")
  end,
  run = function(args)
    local everywhere = args.all_namespaces
    local runs = args.type and {} or kf.runs.list { all_namespaces = everywhere, mine = args.mine }
    local jobs = kf.jobs.list { all_namespaces = everywhere, type = args.type, mine = args.mine }
    kf.show(table.move(jobs, 1, #jobs, #runs + 1, table.move(runs, 1, #runs, 1, kf.list())), function()
      local tables = {}
      if not args.type and (runs[1] or not jobs[1]) then
        table.insert(tables, tabulate(RUNS, runs, run_row, everywhere))
      end
      if args.type or jobs[1] then table.insert(tables, tabulate(JOBS, jobs, job_row, everywhere)) end
      return table.concat(tables, "\n")
    end)
  end,
}
