--- client:wait: the core's wait for an object, under a time limit.
local core = require "kflua.core"
local format = require "kflua.base.format"
local tasks = require "kflua.task"

local wait = { wrote = core.kube.note_write }

---@param options table
---@return string
local function goal_of(options)
  if options.deleted then return "be deleted" end
  if options.condition then return "be " .. options.condition end
  return "pass its test"
end

---@param backend kflua.Backend
---@param shares kflua.core.Shares
---@param request kflua.Request
---@param options table
---@return table?
function wait.run(backend, shares, request, options)
  local seen = {}
  local task = core.spawn("child", core.kube.wait, backend, shares, request, options, seen)
  if task:join(options.timeout) then return (tasks.unwrap(task:outcome())) end
  task:cancel()
  local message = ("timed out after %s waiting for %s %s to %s"):format(
    format.duration(options.timeout),
    request.resource.kind,
    request.name,
    goal_of(options)
  )
  error(core.error("Timeout", message, { object = core.copy(seen.object) }))
end

return wait
