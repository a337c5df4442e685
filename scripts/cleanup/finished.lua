--- Runs and submitted jobs that ended long ago, but for the newest few of each script or kind.
---   finished: { age: 7d, keep: 0 }
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "run", "any-job" },
  settings = { age = "duration?", keep = "number?" },
  decide = function(object, ctx)
    local age = ctx.settings.age or kf.duration("7d")
    local is_part_of_a_run = not ctx.run and (object.metadata.labels or {})["kflua/run"]
    if not ctx.finished_at or is_part_of_a_run or ctx.newer < (ctx.settings.keep or 0) then return nil end
    local elapsed = ctx.now - ctx.finished_at
    if elapsed < age then return { after = age - elapsed } end
    return { action = "delete", reason = ("it ended %s ago"):format(kf.format.duration(elapsed)) }
  end,
}
