--- Images come only from these registries, or paths within them.
---   allowed-registries: { registries: [registry.example.com/team, docker.io/library] }

--- "python" is short for "docker.io/library/python".
---@param image string
---@return string
local function in_full(image)
  local first = image:match("^([^/]*)/")
  if first and (first:find("[.:]") or first == "localhost") then return image end
  return (first and "docker.io/" or "docker.io/library/") .. image
end

---@type kflua.PolicyScript
return {
  settings = { registries = "list" },
  validate = function(_, ctx)
    for _, each in ipairs(ctx.containers) do
      local image, is_allowed = each.container.image, false
      for _, registry in ipairs(image and ctx.settings.registries or {}) do
        local prefix = registry:gsub("/*$", "/", 1)
        is_allowed = is_allowed or in_full(image):sub(1, #prefix) == prefix
      end
      if image and not is_allowed then
        ctx:deny(
          ("%s is not from %s"):format(image, table.concat(ctx.settings.registries, " or ")),
          each.field .. ".image"
        )
      end
    end
  end,
}
