local STATES = { Succeeded = "Succeeded", Failed = "Failed", Running = "Running" }

---@type kflua.KindScript
return {
  api_version = "v1",
  kind = "Pod",
  state = function(pod)
    local status = pod.status or {}
    return { state = STATES[status.phase] or "Waiting", message = status.message }
  end,
  pod_selector = function() return nil end, -- it is its own pod
}
