--- Pods that have ended are kept for their logs, but for the items that succeeded: an array may have 100,000.

---@type kflua.LifecycleScript
return {
  dispose = function(result, step)
    local pods = "Running"
    if step.index and result.state == "Succeeded" then pods = "All" end
    return { pods = step.options.clean_pods or pods, ttl = step.options.ttl }
  end,
}
