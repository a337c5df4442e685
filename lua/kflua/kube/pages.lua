--- Lists, a page at a time.
local core = require "kflua.core"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local pages = {}

local PAGE_SIZE = 250
local MAX_RESTARTS = 5

--- The items of a built-in list come without their type.
---@param backend kflua.Backend
---@param request kflua.Request
---@param token? string
---@return table[] items
---@return table metadata
local function fetch(backend, request, token)
  local query = tables.merge({ limit = PAGE_SIZE, continue = token }, request.query)
  local page = backend:request(tables.merge(request, { verb = "list", query = query }))
  local items, api_version = tables.dig(page, "items") or {}, resources.api_version(request.resource)
  for _, item in ipairs(items) do
    item.apiVersion, item.kind = api_version, request.resource.kind
  end
  local metadata = page.metadata or {}
  if metadata.continue == "" then metadata.continue = nil end
  return items, metadata
end

--- Every item of one snapshot. It starts over if the snapshot expires on the way.
---@param backend kflua.Backend
---@param request kflua.Request
---@param trim? fun(object: table) Drops what is not needed, before the next page comes.
---@return table[] items
---@return string resource_version
function pages.all(backend, request, trim)
  local all, token, restarts = core.list(), nil, 0
  while true do
    local ok, items, metadata = tasks.try(fetch, backend, request, token)
    if ok then
      for _, item in ipairs(trim and items or {}) do
        trim(item) ---@diagnostic disable-line: need-check-nil
      end
      tables.append(all, items)
      token = metadata.continue
      if not token then return all, metadata.resourceVersion end
    elseif token and core.is_error(items, "Expired") and restarts < MAX_RESTARTS then
      all, token, restarts = core.list(), nil, restarts + 1
    else
      error(items, 0)
    end
  end
end

--- An iterator that holds one page. Lists come in the order of their keys, so if the snapshot expires it
--- lists again and passes over what it has given.
---@param backend kflua.Backend
---@param request kflua.Request
---@return fun(): table?
function pages.each(backend, request)
  local items, position, token, more = {}, 0, nil, true
  local last, resumed_after = nil, nil
  local function key_of(item) return (item.metadata.namespace or "") .. "/" .. item.metadata.name end
  return function()
    while true do
      position = position + 1
      local item = items[position]
      if item then
        items[position] = false
        if not resumed_after or key_of(item) > resumed_after then
          last = key_of(item)
          return item
        end
      elseif not more then
        return nil
      else
        local ok, page, metadata = tasks.try(fetch, backend, request, token)
        if not ok and not (token and core.is_error(page, "Expired")) then error(page, 0) end
        items, position, token = ok and page or {}, 0, ok and metadata.continue or nil
        more, resumed_after = not ok or token ~= nil, ok and resumed_after or not ok and last or nil
      end
    end
  end
end

return pages
