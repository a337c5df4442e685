--- Code that is fetched by an init container, as Arena does it.
local command = require "kflua.engine.command"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local IMAGES = {
  git = "registry.cn-zhangjiakou.aliyuncs.com/acs/git-sync:v3.3.5",
  rsync = "registry.cn-zhangjiakou.aliyuncs.com/acs/rsync:v3.1.0-aliyun",
}

---@alias kflua.Sync { mode: string, source: string, image?: string }

--- The code appears in `code` within the working directory.
---@param main table The container that needs it.
---@param sync kflua.Sync
---@return table init_container
---@return kflua.Mount mount For `main`.
return function(main, sync)
  local source, volume = command.literal(sync.source), { name = "code-sync", emptyDir = core.object() }
  local init = {
    name = "init-code",
    image = sync.image or IMAGES[sync.mode],
    imagePullPolicy = main.imagePullPolicy,
    env = tables.append({}, main.env),
    volumeMounts = { { name = volume.name, mountPath = "/code" } },
  }
  for _, side in ipairs { "requests", "limits" } do
    local amounts = tables.dig(main, "resources", side) or {}
    init.resources = tables.unless_empty(
      tables.merge(init.resources, { [side] = tables.unless_empty { cpu = amounts.cpu, memory = amounts.memory } })
    )
  end
  if sync.mode == "git" then
    tables.append(init.env, {
      { name = "GIT_SYNC_REPO", value = source },
      { name = "GIT_SYNC_DEST", value = (source:match("([^/:]*)/*$"):gsub("%.git$", "")) },
      { name = "GIT_SYNC_ROOT", value = "/code" },
      { name = "GIT_SYNC_ONE_TIME", value = "true" },
    })
  else
    init.command = { "rsync", "-avP", "--", source, "/code" }
  end
  init.env = tables.unless_empty(init.env)
  return init, { volume = volume, path = main.workingDir:gsub("/$", "") .. "/code" }
end
