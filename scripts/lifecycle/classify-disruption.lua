--- What ends a pod through no fault of its program: an eviction, a preemption, a deletion, or trouble with its node.

local BY_THE_NODE = {
  Evicted = true,
  NodeAffinity = true,
  NodeLost = true,
  NodeShutdown = true,
  Preempting = true,
  Shutdown = true,
  Terminated = true,
  UnexpectedAdmissionError = true,
}

---@param pod kflua.EndedPod
---@return string? why
local function disruption_of(pod)
  local status, reason = pod.status, pod.status.reason or ""
  for _, condition in ipairs(status.conditions or {}) do
    if pod.interrupted and condition.type == "DisruptionTarget" and condition.status == "True" then
      return condition.message or condition.reason or "its pod was disrupted"
    end
  end
  if BY_THE_NODE[reason] or reason:find("^OutOf") then return status.message or reason end
  if pod.interrupted then return "its pod was deleted" end
  if reason ~= "DeadlineExceeded" and pod.terminated and pod.terminated.reason == "ContainerStatusUnknown" then
    return "its container was lost"
  end
  return nil
end

---@type kflua.LifecycleScript
return {
  classify = function(pod)
    local why = disruption_of(pod)
    if why then return { reason = "Preempted", message = why } end
  end,
}
