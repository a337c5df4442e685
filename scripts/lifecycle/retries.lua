--- The program's own failure spends `retries`. An attempt that could not start would only fail again.

local OWN = { Error = true, OOMKilled = true, Timeout = true, BadOutput = true }

---@type kflua.LifecycleScript
return {
  decide = function(attempt, step)
    return { action = OWN[attempt.reason] and step.retries_spent < step.retries and "retry" or "fail" }
  end,
}
