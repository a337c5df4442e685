--- Jobs that are still going past their own deadline, because no controller has stopped them.
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "any-job" },
  settings = {},
  decide = function(object, ctx)
    local deadline = kf.patch.get(object, "/spec/runPolicy/activeDeadlineSeconds")
      or kf.patch.get(object, "/spec/activeDeadlineSeconds")
    local started = kf.patch.get(object, "/status/startTime")
    if ctx.finished_at or not (deadline and started) or ctx.status.reason == "Queued" then return nil end
    local left = kf.time.parse(started) + deadline - ctx.now
    if left > 0 then return { after = left } end
    return { action = "delete", reason = ("it is %s past its deadline"):format(kf.format.duration(-left)) }
  end,
}
