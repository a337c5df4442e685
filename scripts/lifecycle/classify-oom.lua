--- A container ran out of memory. A program that outlives a child's OOM kill, and exits with 0, has not failed.

---@type kflua.LifecycleScript
return {
  classify = function(pod)
    local ended = pod.terminated
    if not ended or ended.reason ~= "OOMKilled" or (ended.exitCode or 0) == 0 then return nil end
    if pod.status.reason == "DeadlineExceeded" then return nil end
    local who = "it"
    if pod.init then who = "init container " .. pod.init end
    return { reason = "OOMKilled", message = ("%s ran out of memory (exit code %d)"):format(who, ended.exitCode) }
  end,
}
