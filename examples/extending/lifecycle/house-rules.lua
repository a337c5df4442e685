-- Exit code 42 means bad data, which no retry mends. A pod that no node has room for is given up after ten minutes, or
-- after the step's label `patience`, in seconds. Failed pods are kept, whatever the step says.

---@type kflua.LifecycleScript
return {
  waiting = function(wait, step)
    if wait.reason ~= "Unschedulable" then return nil end
    local labels = step.options.labels or {}
    local left = (tonumber(labels.patience) or 600) - wait.seconds
    if left > 0 then return { after = left } end
    return { action = "fail", reason = "NoRoom" }
  end,

  classify = function(pod)
    if pod.interrupted or not pod.terminated or pod.terminated.exitCode ~= 42 then return nil end
    return { reason = "BadData", message = "its input did not pass the checks" }
  end,

  dispose = function(result)
    if result.state == "Failed" then return { pods = "None" } end
  end,
}
