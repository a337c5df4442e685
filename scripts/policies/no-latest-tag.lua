--- An image has a digest, or a tag other than `latest`.
---   no-latest-tag: true

---@type kflua.PolicyScript
return {
  settings = {},
  validate = function(_, ctx)
    for _, each in ipairs(ctx.containers) do
      local image = each.container.image
      if image and not image:find("@") and (image:match(":([^:/]+)$") or "latest") == "latest" then
        ctx:deny(image .. " needs a tag other than latest", each.field .. ".image")
      end
    end
  end,
}
