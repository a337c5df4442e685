--- The names and labels of a run's objects. They follow from run, step and attempt, so a create can be repeated.
local core = require "kflua.core"
local names = require "kflua.kube.names"

--- DRIVER_STEP is the step label of a remote driver's pod, by which its log is found with the others.
local naming = { DRIVER_STEP = "kflua.driver" }

---@param script string
---@return string
function naming.new_run(script) return names.slug(script:gsub("%.lua$", ""), 16) .. "-" .. core.random_hex(3) end

---@param run_id string
---@return string
function naming.header(run_id) return "kflua-" .. run_id end

--- No run id holds a dot, so this is no other run's header.
---@param run_id string
---@param part string
---@return string
function naming.part(run_id, part) return ("kflua-%s.%s"):format(run_id, part) end

--- Any text as the value of a label: itself if it can be, and else something like it that no other text gets.
---@param text string
---@return string
function naming.label(text)
  return text ~= "" and names.label_value(text) or names.slug(text, 50) .. "-" .. core.sha256(text):sub(1, 12)
end

--- The name of an attempt's object. It leaves room for a role and an index within a DNS label.
---@param run_id string
---@param step string
---@param identity string
---@param index? integer
---@param number integer
---@return string
function naming.attempt(run_id, step, identity, index, number)
  local hash = core.sha256(("%s\0%s\0%s"):format(run_id, step, identity)):sub(1, 10)
  return ("%s-%s%s-%d"):format(names.slug(step, 24), hash, index and "-" .. index or "", number)
end

--- The name of a step's TensorBoard, which outlives its attempts.
---@param run_id string
---@param step string
---@return string
function naming.tensorboard(run_id, step) return (naming.attempt(run_id, step, "", nil, 0):gsub("0$", "tensorboard")) end

return naming
