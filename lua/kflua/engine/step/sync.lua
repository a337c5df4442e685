--- Code that is fetched by an init container, as Arena does it.
local command = require "kflua.engine.command"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local IMAGES = {
  git = "registry.cn-zhangjiakou.aliyuncs.com/acs/git-sync:v3.3.5",
  rsync = "registry.cn-zhangjiakou.aliyuncs.com/acs/rsync:v3.1.0-aliyun",
}

--- Adds the init container to a pod spec. The code appears in `code` within the working directory.
---@param spec table
---@param sync { mode: string, source: string, image?: string }
return function(spec, sync)
  local main, source = spec.containers[1], command.literal(sync.source)
  local init = {
    name = "init-code",
    image = sync.image or IMAGES[sync.mode],
    imagePullPolicy = main.imagePullPolicy,
    env = tables.append({}, main.env),
    volumeMounts = { { name = "code-sync", mountPath = "/code" } },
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
  spec.initContainers = tables.append(spec.initContainers or {}, { init })
  spec.volumes = tables.append(spec.volumes or {}, { { name = "code-sync", emptyDir = core.object() } })
  main.volumeMounts = tables.append(
    main.volumeMounts or {},
    { { name = "code-sync", mountPath = main.workingDir:gsub("/$", "") .. "/code" } }
  )
end
