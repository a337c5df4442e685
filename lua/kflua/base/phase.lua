--- The phases of a pod. The state of a job or an attempt uses the same words.
local core = require "kflua.core"

local phase = {}

---@param pod table
---@return string
function phase.of(pod) return core.dig(pod, "status", "phase") or "Pending" end

--- Whether a phase or a state is Succeeded or Failed.
---@param name? string
---@return boolean
function phase.is_terminal(name) return name == "Succeeded" or name == "Failed" end

---@param pod table
---@return boolean
function phase.has_ended(pod) return phase.is_terminal(phase.of(pod)) end

--- Whether a clean-pod policy deletes a pod of a job that has ended.
---@param policy? "None"|"Running"|"All"
---@param is_running boolean
---@return boolean
function phase.is_cleaned(policy, is_running) return policy == "All" or policy == "Running" and is_running end

return phase
