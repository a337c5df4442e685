--- kf.once: a side effect, whose results are recorded before anybody acts on them.
local context = require "kflua.task.context"
local core = require "kflua.core"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

--- The steps from outside that the function has waited for, directly or through steps of its own.
---@param run kflua.Run
---@param branch kflua.Branch
---@param history kflua.History
---@return string[]
local function awaited(run, branch, history)
  local seen, names = tables.merge(context.get().history), core.list()
  local function visit(name)
    if seen[name] then return end
    seen[name] = 0
    local is_own = context.is_under(run.steps[name].branch, function(each) return each == branch end)
    if not is_own then return table.insert(names, name) end
    for earlier in pairs(run.steps[name].history) do
      visit(earlier)
    end
  end
  for name in pairs(history) do
    visit(name)
  end
  if branch.latest and run.steps[branch.latest.step] then visit(branch.latest.step) end
  return names
end

---@param run kflua.Run
---@param name string
---@param fn function
local function call(run, name, fn)
  local record, branch, history = run.record, context.new_branch(), {}
  record:flush(record:add { type = "value", key = "began/" .. name, value = { is_calling = true } })
  local results = table.pack(pcall(tasks.group, function()
    local _ <close> = context.enter(branch, {})
    local values = table.pack(fn())
    history = context.get().history
    return table.unpack(values, 1, values.n)
  end))
  context.observe(branch.latest)
  if not results[1] then
    if not core.cancelled() then record:add { type = "value", key = "began/" .. name, value = core.object() } end
    error(results[2], 0)
  end
  local boxes = core.list() -- each result in a list of its own, which is empty for a nil
  for i = 2, results.n do
    boxes[i - 1] = core.list { results[i] }
  end
  local ok, json = pcall(core.json.encode, boxes)
  if not ok then core.misuse("the value cannot be recorded: " .. tostring(json)) end
  record:add { type = "value", key = "once/" .. name, value = core.json.decode(json) }
  record:add { type = "value", key = "began/" .. name, value = { after = awaited(run, branch, history) } }
end

---@param run kflua.Run
---@param name string
---@param fn function
---@return any ...
return function(run, name, fn)
  if run.once[name] and not context.get().retrying then
    core.misuse(("kf.once: the name '%s' is used twice"):format(name))
  end
  run.once[name] = true
  local preview = run:session().preview
  if preview then preview:stop(("the side effect '%s'"):format(name)) end

  local values = run:open(true).record.history.values
  local began = values["began/" .. name] or {}
  if not values["once/" .. name] then
    if began.is_calling then
      run.log:write("warn", ("kf.once: '%s' had begun and never returned, so it is called again"):format(name))
    end
    call(run, name, fn)
  else
    -- What follows still comes after the steps that the function waited for.
    for _, step in ipairs(tables.map(began.after, function(each) return run.steps[each] end)) do
      step:join()
      step.heeded = true
      context.observe(step.stamp)
    end
  end
  run.record:flush()
  local boxes, results = values["once/" .. name], {}
  for i, box in ipairs(boxes) do
    results[i] = core.copy(box[1])
  end
  return table.unpack(results, 1, #boxes)
end
