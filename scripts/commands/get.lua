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
    { "Script:", run.script },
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

---@type kflua.CommandScript
return {
  summary = "Show a run and its steps, and why any is waiting.",
  example = "kflua get pipeline-3fa9c1",
  arguments = function(parser) parser:argument("name", "A run's id.") end,
  run = function(args) kf.show(kf.runs.get(args.name), describe) end,
}
