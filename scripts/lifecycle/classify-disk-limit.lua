--- A pod that is evicted for passing a storage limit of its own is at fault: another attempt would pass it too.

---@type kflua.LifecycleScript
return {
  classify = function(pod)
    if pod.status.reason ~= "Evicted" then return nil end
    -- An eviction for the node's sake has this condition.
    for _, condition in ipairs(pod.status.conditions or {}) do
      if condition.type == "DisruptionTarget" and condition.reason == "TerminationByKubelet" then return nil end
    end
    -- It is missing when a node under pressure turns a new pod away, and before 1.26. There only the message tells.
    local message = pod.status.message or ""
    if not message:find("exceed%a+ [^.]*limit") then return nil end
    return { reason = "Error", message = message }
  end,
}
