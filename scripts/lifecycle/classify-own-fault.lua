--- Whatever else ends a pod badly is its own fault: its deadline, a command that cannot start, or an exit code.

---@type kflua.LifecycleScript
return {
  classify = function(pod)
    local ended = pod.terminated
    local message
    if pod.status.reason == "DeadlineExceeded" then
      return { reason = "Timeout", message = "it ran past its deadline" }
    elseif ended and ended.reason == "StartError" then
      message = "its command could not start: "
        .. (ended.message or ""):gsub("^.*unable to start container process: ", "")
    elseif ended and (ended.exitCode or 0) ~= 0 then
      message = "exit code " .. ended.exitCode
    elseif not ended and pod.status.phase == "Failed" then
      message = pod.status.message or "its pod failed"
    else
      return nil
    end
    if pod.init then message = ("init container %s: %s"):format(pod.init, message) end
    return { reason = "Error", message = message }
  end,
}
