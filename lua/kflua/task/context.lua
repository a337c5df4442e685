--- What a task carries and hands to the tasks that it spawns. A context is never changed, only replaced.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local context = {}

--- The steps that a task has waited for, each with the number of the execution that it saw.
--- A step that is implied by a later one is left out.
---@alias kflua.History table<string, integer>

---@class kflua.Context
---@field run? kflua.Run
---@field defaults? table
---@field history kflua.History
---@field path string Where the task is in the tree of tasks, which is the same on a resume.
---@field turns integer How many tasks and races it has begun.
---@field retrying? boolean Within kf.retry, where a failed step's name may be used again.
---@field parent? string The search whose trial this task is.
---@field on_start? fun(fingerprint: string) Called as each step is about to start.

---@type kflua.Context
local EMPTY = { history = {}, path = "", turns = 0 }

---@return kflua.Context
function context.get() return core.context() or EMPTY end

---@param changes table
function context.update(changes) core.set_context(tables.merge(context.get(), changes)) end

---@return string path One that no other call in this run gets.
function context.next_path()
  local current = context.get()
  context.update { turns = current.turns + 1 }
  return current.path .. "/" .. current.turns
end

--- Notes that the current task has waited for a step.
---@param name string
---@param execution integer
---@param implied kflua.History The step's own history.
function context.saw(name, execution, implied)
  local history = {}
  for other, seen in pairs(context.get().history) do
    if implied[other] ~= seen then history[other] = seen end
  end
  history[name] = execution
  context.update { history = history }
end

--- Takes on the histories of tasks that the current one has joined.
---@param histories kflua.History[]
function context.join(histories)
  local own = context.get().history
  local merged = own
  for _, history in ipairs(histories) do
    for name, execution in pairs(history == own and EMPTY.history or history) do
      if merged == own then merged = tables.merge(own) end
      merged[name] = math.max(merged[name] or 0, execution)
    end
  end
  if merged ~= own then context.update { history = merged } end
end

return context
