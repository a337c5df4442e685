--- Objects of a run whose record is gone.
---   orphans: { age: 10m }
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "any-job", "pods", "services", "configmaps" },
  settings = { age = "duration?" },
  decide = function(object, ctx)
    local id = kf.patch.get(object, "/metadata/labels/kflua~1run")
    local is_elsewhere = kf.patch.get(object, "/metadata/annotations/kflua~1run-namespace")
    if not id or ctx.run or ctx.owner or is_elsewhere or ctx.find("ConfigMap", "kflua-" .. id) then return nil end
    local left = kf.time.parse(object.metadata.creationTimestamp) + (ctx.settings.age or 600) - ctx.now
    if left > 0 then return { after = left } end
    return { action = "delete", reason = ("its run %s is gone"):format(id) }
  end,
}
