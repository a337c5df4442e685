--- Local workspaces and logs whose run or pod is gone.
---   local-files: { age: 10m }
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "folder" },
  settings = { age = "duration?" },
  decide = function(folder, ctx)
    if ctx.owner then return nil end
    local left = kf.time.parse(folder.metadata.creationTimestamp) + (ctx.settings.age or 600) - ctx.now
    if left > 0 then return { after = left } end
    return { action = "delete", reason = ("its %s is gone"):format(folder.holds == "workspace" and "run" or "pod") }
  end,
}
