--- Whatever runs pods has these labels.
---   required-labels: { labels: [team, project] }

---@type kflua.PolicyScript
return {
  settings = { labels = "list" },
  validate = function(object, ctx)
    if not ctx.pods[1] then return end
    local labels = (object.metadata or {}).labels or {}
    for _, name in ipairs(ctx.settings.labels or {}) do
      if (labels[name] or "") == "" then ctx:deny(("the label %s is required"):format(name), "metadata.labels") end
    end
  end,
}
