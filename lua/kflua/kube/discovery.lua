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
---@param connection kflua.core.Connection
---@param root string
---@param index table
local function add_one_by_one(found, connection, root, index)
  local versions, lists = tables.append({}, index.versions), {}
  for _, group in ipairs(index.groups or {}) do
    tables.append(versions, tables.map(group.versions, function(version) return version.groupVersion end))
  end
  tasks.each(#versions, 8, function(i)
    local ok, list = tasks.try(tasks.timeout, 5, connection.request, connection, { path = root .. "/" .. versions[i] })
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

---@param connection kflua.core.Connection
---@return kflua.Resource[]
return function(connection)
  local found = {}
  for _, root in ipairs { "/api", "/apis" } do
    local index = connection:request { path = root, accept = AGGREGATED }
    if index.kind == "APIGroupDiscoveryList" then
      add_aggregated(found, index.items or {})
    else
      add_one_by_one(found, connection, root, index)
    end
  end
  return found
end
