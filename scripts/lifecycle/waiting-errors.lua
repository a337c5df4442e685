--- A pull that fails, or a missing Secret, may heal, and gets the setting `start-grace` to do so. A wait for room, for
--- a quota or in a queue is no error, and only the step's `start_timeout` ends it.

local ERRORS = { ImagePull = true, ConfigError = true }
local NEVER_HEALS = { InvalidImageName = true, ErrImageNeverPull = true }

---@param pod? table
---@return boolean
local function has_impossible_image(pod)
  local status = pod and pod.status or {}
  for _, containers in ipairs { status.initContainerStatuses or {}, status.containerStatuses or {} } do
    for _, container in ipairs(containers) do
      local waiting = container.state and container.state.waiting
      if waiting and NEVER_HEALS[waiting.reason] then return true end
    end
  end
  return false
end

---@type kflua.LifecycleScript
return {
  waiting = function(wait, step)
    if not ERRORS[wait.reason] then return nil end
    local left = step.start_grace - wait.seconds
    if left <= 0 or wait.hopeless or has_impossible_image(wait.pod) then
      return { action = "fail", reason = wait.reason }
    end
    return { after = left }
  end,
}
