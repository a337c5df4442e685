-- Whatever runs pods belongs to a team. Interns' work goes to the cheap nodes.

---@type kflua.PolicyScript
return {
  mutate = function(object, ctx)
    for _, pod in ipairs((object.metadata.labels or {}).team == "interns" and ctx.pods or {}) do
      pod.spec.tolerations = { { key = "spot", operator = "Exists" } }
    end
  end,
  validate = function(object, ctx)
    if ctx.pods[1] and not (object.metadata.labels or {}).team then
      ctx:deny("say whose it is", "metadata.labels.team")
    end
  end,
}
