--- Unfinished runs that nobody has resumed for a long time, and that have nothing running.
---   abandoned: { age: 30d }
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "run" },
  settings = { age = "duration?" },
  decide = function(_, ctx)
    if not ctx.run or ctx.finished_at or ctx.is_busy then return nil end
    local elapsed, age = ctx.now - ctx.run.seen_at, ctx.settings.age or kf.duration("30d")
    if elapsed < age then return { after = age - elapsed } end
    return { action = "delete", reason = ("it has had no driver for %s"):format(kf.format.duration(elapsed)) }
  end,
}
