-- Exit status 75 means "try again later". That spends none of `retries`, up to five times.

---@type kflua.LifecycleScript
return {
  decide = function(attempt, step)
    if attempt.exit_code == 75 and #step.history < 5 then
      return { action = "retry", after = 2 ^ #step.history, free = true }
    end
  end,
}
