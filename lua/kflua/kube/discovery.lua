--- Asks a server which resources it has.
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"

---@param found kflua.Resource[]
---@param groups table[]
local function add_aggregated(found, groups)
  for _, group in ipairs(groups) do
    for _, version in ipairs(group.versions or {}) do
      for _, resource in ipairs(version.resources or {}) do
        local kind = tables.dig(resource, "responseKind", "kind")
        found[#found + 1] = kind
          and {
            group = group.metadata.name or "",
            version = version.version,
            kind = kind,
            plural = resource.resource,
            singular = resource.singularResource,
            short_names = resource.shortNames,
            namespaced = resource.scope == "Namespaced",
          }
      end
    end
  end
end

--- Servers before 1.30 need a request for each version of each group. One that is down is passed over.
---@param found kflua.Resource[]
---@param transport kflua.Transport
---@param root string
---@param index table
local function add_one_by_one(found, transport, root, index)
  local versions, lists = tables.append({}, index.versions), {}
  for _, group in ipairs(index.groups or {}) do
    tables.append(versions, tables.map(group.versions, function(version) return version.groupVersion end))
  end
  tasks.each(#versions, 8, function(i)
    local ok, list = tasks.try(tasks.timeout, 5, transport.get, transport, root .. "/" .. versions[i])
    lists[i] = ok and list.resources or {}
  end)
  for i, list in ipairs(lists) do
    local group, version = versions[i]:match("^(.-)/?([^/]+)$")
    for _, resource in ipairs(list) do
      found[#found + 1] = not resource.name:find("/")
          and {
            group = group,
            version = version,
            kind = resource.kind,
            plural = resource.name,
            singular = resource.singularName,
            short_names = resource.shortNames,
            namespaced = resource.namespaced,
          }
        or nil
    end
  end
end

---@param transport kflua.Transport
---@return kflua.Resource[]
return function(transport)
  local found = {}
  for _, root in ipairs { "/api", "/apis" } do
    local index = transport:get(root, AGGREGATED)
    if index.kind == "APIGroupDiscoveryList" then
      add_aggregated(found, index.items or {})
    else
      add_one_by_one(found, transport, root, index)
    end
  end
  return found
end
