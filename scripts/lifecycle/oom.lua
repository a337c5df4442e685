--- An attempt that ran out of memory is tried again with the next `memory` of its list.

---@type kflua.LifecycleScript
return {
  decide = function(attempt, step)
    local memory = step.options.memory
    if attempt.reason ~= "OOMKilled" or type(memory) ~= "table" or #memory < 2 then return nil end
    return { action = "retry", free = true, options = { memory = { table.unpack(memory, 2) } } }
  end,
}
