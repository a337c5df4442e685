--- Finds what cleanup may look at: what kflua made, and what that owns.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local pages = require "kflua.kube.pages"
local resources = require "kflua.kube.resources"
local selector = require "kflua.kube.selector"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local NO_KINDS = tables.set "run any-job folder"

---@param session kflua.Session
---@param rules table[]
---@return table<string, kflua.Resource>
local function resources_for(session, rules)
  local backend, wanted = session:backend(), {}
  local function add(resource) wanted[resource.group .. "/" .. resource.plural] = resource end
  add(resources.known.configmaps)
  for _, resource in ipairs(backend:resources()) do
    if session.scripts:kind_of { apiVersion = resources.api_version(resource), kind = resource.kind } then
      add(resource)
    end
  end
  for _, rule in ipairs(rules) do
    for _, word in ipairs(rule.kinds) do
      local ok, resource = tasks.try(resources.by_name, backend, NO_KINDS[word] and "configmaps" or word)
      if ok then add(resource) end
      if not ok then session.log:write("warn", ("the cleanup rule %s: %s"):format(rule.name, tostring(resource))) end
    end
  end
  return wanted
end

--- A local workspace or a pod's logs, as an object that its run or its pod owns.
---@param home string
---@param namespace? string
---@return table[]
local function folders(home, namespace)
  local list = {}
  local function add(path, holds, place, owner)
    local metadata = {
      name = path,
      namespace = place,
      creationTimestamp = core.time.format((select(4, core.fs.stat(path)))),
      ownerReferences = { owner },
    }
    list[#list + 1] = { kind = "Folder", holds = holds, metadata = metadata }
  end
  for _, place in ipairs(namespace and { namespace } or core.fs.list(home .. "/workspaces") or {}) do
    for _, id in ipairs(core.fs.list(("%s/workspaces/%s"):format(home, place)) or {}) do
      add(
        ("%s/workspaces/%s/%s"):format(home, place, id),
        "workspace",
        place,
        { kind = "ConfigMap", name = "kflua-" .. id }
      )
    end
  end
  for _, name in ipairs(core.fs.list(home .. "/pods") or {}) do
    add(home .. "/pods/" .. name, "logs", nil, { uid = name:match("^[^.]*") })
  end
  return list
end

---@param session kflua.Session
---@param rules table[]
---@param options { selector?: string, all_namespaces?: boolean }
---@return table[] objects
---@return table<table, true> eligible The others are there only so that the rules see who owns what.
return function(session, rules, options)
  local backend, all, chosen, eligible = session:backend(), {}, {}, {}
  local namespace = not options.all_namespaces and backend.namespace or nil
  local matches = selector.matcher { labelSelector = options.selector or "" }
  local home = backend.name == "local" and backend --[[@as kflua.Local]].store.home
  -- The folders first, and below the headers last, so that nothing is seen without an owner that was made before it.
  local objects = home and not options.selector and folders(home, namespace) or {}
  for _, folder in ipairs(objects) do
    eligible[folder] = true
  end
  local wanted = resources_for(session, rules)
  local order = tables.map(core.keys(wanted), function(key) return key ~= "/configmaps" and wanted[key] or nil end)
  for _, resource in ipairs(tables.append(order, { wanted["/configmaps"] })) do
    local request = {
      resource = resource,
      namespace = resource.namespaced and not (home and resource.kind == "Pod") and namespace or nil,
    }
    local ok, list = tasks.try(pages.all, backend, request, function(object)
      if tables.dig(object.metadata, "labels", KEYS.run) and not tables.dig(object.data, "format") then
        object.data, object.binaryData = nil, nil
      end
    end)
    if not ok and not (core.is_error(list, "Forbidden") and resource.group:find("%.")) then error(list, 0) end
    tables.append(all, ok and list or nil)
  end
  for _, object in ipairs(all) do
    local labels = object.metadata.labels or {}
    local is_here = not namespace or (object.metadata.namespace or namespace) == namespace
    chosen[object.metadata.uid] = is_here
      and (
        options.selector and matches(object)
        or not options.selector and (labels[KEYS.run] or labels[KEYS.submitted])
      )
  end
  for _, object in ipairs(all) do
    eligible[object] = (
      chosen[object.metadata.uid] or chosen[tables.dig(object.metadata, "ownerReferences", 1, "uid") or ""]
    )
        and true
      or nil
  end
  return tables.append(objects, all), eligible
end
