--- What a script holds of a step.
local check = require "kflua.base.check"
local context = require "kflua.task.context"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

---@class kflua.Handle
---@field name string
---@field identity string By which format 1 knew it in a race.
local Handle = { __name = "kflua.Step" }
Handle.__index = Handle

---@type table<kflua.Handle, kflua.Step>
local STEPS = setmetatable({}, { __mode = "k" })

---@param handle kflua.Handle
---@return kflua.Step
local function step_of(handle)
  return STEPS[handle] or core.misuse("call a step's method with a colon, as in step:wait()")
end

---@param step kflua.Step
---@return any? unknown In a dry run, what stands for its result.
local function preview_of(step)
  local dry_run = step.run:session().dry_run
  return dry_run and dry_run:unknown(("the result of '%s'"):format(step.name))
end

--- Waits for the step to end, and gives its result whatever that is.
---@return kflua.Result
function Handle:settle()
  local step = step_of(self)
  local unknown = preview_of(step)
  if unknown then return unknown end
  -- Also if the wait is cut short: that the step had not ended in time is news of it too.
  local _ <close> = tables.closer(function()
    step.observed = step.observed or step.result ~= nil
    context.observe(step.stamp)
  end)
  local result = step:join()
  context.saw(step.name, step.execution, step.history)
  return result
end

--- Waits for the step to end, and gives its result if it succeeded. Else it raises an error that has the `result`.
---@return kflua.Result
function Handle:wait()
  local step = step_of(self)
  local result = Handle.settle(self)
  if not step.run:session().dry_run and result.state ~= "Succeeded" then error(step:failure(), 0) end
  return result
end

---@return kflua.Status
function Handle:status()
  local step = step_of(self)
  local status = step.task and step.task:done() and step:join() or preview_of(step) or step.status
  step.observed = step.observed or status.state == "Failed"
  if step.result then context.observe(step.stamp) end
  return { state = status.state, reason = status.reason, message = status.message }
end

--- What its latest attempt has printed so far; only the last lines, if the pod is gone.
---@return string
function Handle:logs()
  local step = step_of(self)
  if preview_of(step) then return preview_of(step).logs end
  local pieces = {}
  if step.is_swept or step.result and step.stamp then -- until then there may be pods of what it was before
    require("kflua.record.logs").read(
      step.run:session(),
      step.run.id,
      { step = step.name, history = step.run.record.history },
      function(line, label) pieces[#pieces + 1] = (label and label .. " | " or "") .. line .. "\n" end
    )
  end
  context.observe(step.stamp)
  return table.concat(pieces)
end

--- Stops the step, and deletes what it has running. It does nothing to one that has ended.
function Handle:cancel()
  local step = step_of(self)
  if step.task then step.task:cancel(core.error("Cancelled", "it was cancelled")) end
end

check.methods(Handle, "step", "settle wait status logs cancel")

---@param step kflua.Step
---@return kflua.Handle
local function new(step)
  local handle = setmetatable({ name = step.name, identity = tables.digest { step.name, step.identity } }, Handle)
  STEPS[handle], context.branch_of[handle] = step, step.branch
  return handle
end

return { new = new, step_of = function(value) return STEPS[value] end }
