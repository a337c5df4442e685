--- Finished jobs whose own TTL is up, where no controller has seen to it.
local kf = require "kflua"

local PLACES =
  { "/metadata/annotations/kflua~1ttl", "/spec/ttlSecondsAfterFinished", "/spec/runPolicy/ttlSecondsAfterFinished" }

---@type kflua.CleanupScript
return {
  kinds = { "any-job" },
  settings = {},
  decide = function(object, ctx)
    -- An unfinished run may not have recorded the result yet.
    if not ctx.finished_at or ctx.owner and not ctx.owner.finished_at then return nil end
    for _, place in ipairs(PLACES) do
      local ttl = tonumber(kf.patch.get(object, place))
      if ttl and ctx.now < ctx.finished_at + ttl then return { after = ctx.finished_at + ttl - ctx.now } end
      if ttl then return { action = "delete", reason = ("its TTL of %s is up"):format(kf.format.duration(ttl)) } end
    end
  end,
}
