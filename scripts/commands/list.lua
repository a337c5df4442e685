local kf = require "kflua"

---@param runs kflua.RunSummary[]
---@param all_namespaces boolean
---@return any[][]
local function rows(runs, all_namespaces)
  local now, list = kf.time.now(), { { "RUN", "STATE", "SCRIPT", "AGE", "DURATION" } }
  for i, run in ipairs(runs) do
    local ended = run.finished_at or run.driver and now or run.seen_at
    list[i + 1] = {
      run.id,
      run.state,
      run.script,
      kf.format.duration(now - run.created_at),
      kf.format.duration(ended - run.created_at),
    }
  end
  for i, row in ipairs(all_namespaces and list or {}) do
    table.insert(row, 1, i == 1 and "NAMESPACE" or runs[i - 1].namespace)
  end
  return list
end

---@type kflua.CommandScript
return {
  summary = "List runs, the newest first.",
  aliases = { "ls" },
  example = "kflua list -A -o json",
  arguments = function(parser)
    parser:flag("-A --all-namespaces --allNamespaces", "In every namespace."):target("all_namespaces")
  end,
  run = function(args)
    kf.show(
      kf.runs.list { all_namespaces = args.all_namespaces },
      function(runs) return rows(runs, args.all_namespaces) end
    )
  end,
}
