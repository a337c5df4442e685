--- Reads the method and path of client:request as the API server will. A write to an object becomes the request that
--- the client's other methods make, so that policies and dry runs know it for what it is.
local core = require "kflua.core"
local resources = require "kflua.kube.resources"
local status = require "kflua.kube.status"
local tables = require "kflua.base.tables"

local VERBS = { GET = "get", POST = "create", PUT = "update", PATCH = "patch", DELETE = "delete" }
local PATCH_TYPES = {
  ["application/json-patch+json"] = "json",
  ["application/merge-patch+json"] = "merge",
  ["application/strategic-merge-patch+json"] = "strategic",
  ["application/apply-patch+yaml"] = "apply",
}
local OF_A_NAMESPACE = tables.set "status finalize"
local OFF = tables.set "false 0"

---@class kflua.PathCall
---@field method string
---@field path string
---@field query? table<string, string>
---@field body? table|string
---@field content_type? string

--- What a path of the resource API names.
---@class kflua.Target
---@field group string
---@field version string
---@field namespace? string
---@field plural string
---@field name? string
---@field subresource? string
---@field is_deeper boolean More follows the subresource.

---@param message string
---@param ... any
local function refuse(message, ...) core.misuse("client:request: " .. message:format(...)) end

---@param text string
---@return string
local function unescape(text)
  if text:gsub("%%%x%x", ""):find("%", 1, true) then refuse("a %% in the path needs two hex digits after it") end
  return (text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

--- Escapes what cannot stand in a URL, and keeps the escapes that are there.
---@param path string
---@return string
local function escape(path)
  return (path:gsub("[^A-Za-z0-9%%/._~!$&'()*+,;=:@-]", function(byte) return ("%%%02X"):format(byte:byte()) end))
end

---@param text string What follows the "?".
---@param given? table<string, string>
---@return table<string, string>
local function parse_query(text, given)
  local query = tables.merge(given)
  for pair in text:gsub("+", " "):gmatch("[^&]+") do
    local key, value = pair:match("^([^=]*)=?(.*)$")
    key = unescape(key)
    if query[key] then refuse("the query has %s twice", key) end
    query[key] = unescape(value)
  end
  return query
end

--- Segments that libcurl, a proxy or the server might fold away are refused: the path would then mean another object.
---@param path string
---@return kflua.Target?
local function parse_target(path)
  local parts = {}
  for part in unescape(path):gsub("/$", ""):gmatch("/([^/]*)") do
    if part == "" or part == "." or part == ".." then refuse("the path has an empty, '.' or '..' segment") end
    parts[#parts + 1] = part
  end
  if parts[1] == "api" then
    table.insert(parts, 2, "")
  elseif parts[1] ~= "apis" then
    return nil
  end
  local at, namespace = 4, nil
  if parts[4] == "namespaces" and parts[6] and not OF_A_NAMESPACE[parts[6]] then
    at, namespace = 6, parts[5]
  end
  if not parts[at] then return nil end
  return {
    group = parts[2],
    version = parts[3],
    namespace = namespace,
    plural = parts[at],
    name = parts[at + 1],
    subresource = parts[at + 2],
    is_deeper = parts[at + 3] ~= nil,
  }
end

---@param call kflua.PathCall
---@return string? type Without its parameters.
local function media_type(call) return call.content_type and call.content_type:lower():match("^%s*([^;%s]*)") end

---@param call kflua.PathCall
---@return table?
local function decoded_body(call)
  local body, type_name = call.body, media_type(call) or "json"
  if type(body) ~= "string" then return body end
  if type_name:find("yaml$") then
    body = core.yaml.decode(body)
  elseif type_name:find("json$") then
    body = core.json.decode(body)
  else
    refuse("the body of a write to an object must be JSON or YAML")
  end
  if type(body) ~= "table" then refuse("the body must be an object, or a list for a JSON Patch") end
  return body
end

--- With a body the server ignores the query, so the body gets all that the query says.
---@param query table<string, string>
---@param body? table
---@return table
local function delete_options(query, body)
  local options = tables.merge({ propagationPolicy = query.propagationPolicy }, body)
  if query.gracePeriodSeconds and not options.gracePeriodSeconds then
    options.gracePeriodSeconds = math.tointeger(tonumber(query.gracePeriodSeconds))
      or refuse("gracePeriodSeconds must be a whole number")
  end
  if query.orphanDependents and options.orphanDependents == nil then
    options.orphanDependents = not OFF[query.orphanDependents:lower()]
  end
  if query.dryRun or tables.dig(options, "dryRun", 1) then
    query.dryRun, options.dryRun = "All", { "All" }
  else
    options.dryRun = nil
  end
  return core.object(options)
end

--- The server takes a missing type from the path, and policies must see the same.
---@param object table
---@param resource kflua.Resource
---@return table
local function with_type(object, resource)
  object = tables.merge(object)
  for field, value in pairs { apiVersion = resources.api_version(resource), kind = resource.kind } do
    local given = tables.dig(object, field) or ""
    if given ~= "" and given ~= value then
      status.raise(400, "BadRequest", "the body's %s is %s, but the path's is %s", field, given, value)
    end
    object[field] = value
  end
  return object
end

---@param request kflua.Request It is changed.
---@param call kflua.PathCall
local function add_body(request, call)
  local body = decoded_body(call)
  if request.verb == "delete" then
    request.body = delete_options(request.query, body)
    return
  end
  if not body then return refuse("%s needs a body", call.method) end
  local is_list = core.shape(body) == "list"
  if request.verb == "patch" and call.content_type then
    request.patch_type = PATCH_TYPES[media_type(call)] or refuse("%s is no type of patch", call.content_type)
  elseif request.verb == "patch" then
    request.patch_type = is_list and "json" or "merge"
  end
  if is_list ~= (request.patch_type == "json") then refuse("a JSON Patch is a list, and any other body an object") end
  local is_whole = request.verb ~= "patch" or request.patch_type == "apply"
  if is_whole and request.subresource ~= "scale" and (request.verb ~= "create" or not request.subresource) then
    body = with_type(body, request.resource)
  end
  request.body = body
end

---@param resource kflua.Resource
---@param target kflua.Target
---@param verb string
---@param query table
---@return kflua.Request
local function resource_request(resource, target, verb, query)
  return {
    verb = verb,
    resource = resource,
    namespace = target.namespace,
    name = target.name,
    subresource = target.subresource,
    query = query,
    managed_fields = true,
  }
end

--- Reads of the built-in resources are made so that the local backend can answer them too.
---@param target kflua.Target
---@param query table
---@return kflua.Request?
local function read(target, query)
  local resource = resources.known[target.plural]
  if not resource or resource.group ~= target.group or resource.version ~= target.version then return nil end
  if target.is_deeper or target.name and not target.namespace then return nil end
  if target.subresource and target.subresource ~= "status" then return nil end
  query.limit = math.tointeger(tonumber(query.limit)) or query.limit
  return resource_request(resource, target, target.name and "get" or "list", query)
end

---@param backend kflua.Backend
---@param target kflua.Target
---@param call kflua.PathCall
---@param query table
---@return kflua.Request
local function write(backend, target, call, query)
  local verb = VERBS[call.method]
  local resource = resources.by_plural(backend, target.group, target.version, target.plural)
  if target.is_deeper or resource.namespaced ~= (target.namespace ~= nil) then
    local scope = resource.namespaced and "are in namespaces" or "have no namespace"
    status.raise(404, "NotFound", "there is no such path (%s %s)", resource.plural, scope)
  end
  local needs_name = verb ~= "create" or target.subresource ~= nil
  if needs_name ~= (target.name ~= nil) then
    status.raise(
      405,
      "MethodNotAllowed",
      "%s %s a name in its path",
      call.method,
      needs_name and "needs" or "cannot have"
    )
  end
  local request = resource_request(resource, target, verb, query)
  add_body(request, call)
  return request
end

---@param backend kflua.Backend
---@param call kflua.PathCall
---@return kflua.Request
return function(backend, call)
  local path, query_text = call.path:match("^(/[^?#]*)%??([^#]*)$")
  if not path then refuse("the path must begin with a /, and have no #") end
  local query, target, verb = parse_query(query_text, call.query), parse_target(path), VERBS[call.method]
  if not verb then refuse("the method must be GET, POST, PUT, PATCH or DELETE") end
  if verb == "get" and call.body then refuse("GET takes no body") end
  local raw =
    { verb = call.method, method = call.method, path = escape(path), query = query, raw = true, managed_fields = true }
  if verb == "get" then raw.verb = verb end -- a dry run lets it through, and holds back what has no verb of its own

  if not target or target.subresource == "proxy" then
    -- Whatever answers there would take the write for a real one.
    if verb ~= "get" and query.dryRun then refuse("only a write to an object can be a dry run") end
    raw.once = verb == "create" or verb == "patch"
    raw.body, raw.content_type = call.body, call.body and (call.content_type or "application/json")
    return raw
  end
  local lasting = query.watch or query.follow
  if target.plural == "watch" or lasting and not OFF[lasting:lower()] then
    refuse("it takes one whole reply; for a stream, use client:watch or client:logs")
  end
  if query.dryRun and query.dryRun ~= "All" then refuse("dryRun can only be All") end
  if verb == "get" then return read(target, query) or raw end
  if verb ~= "delete" or target.name then return write(backend, target, call, query) end

  -- A name or a selector that came out empty must not take the whole collection.
  local is_blank = not (query.labelSelector or "x"):find("%w") or not (query.fieldSelector or "x"):find("%w")
  if is_blank or unescape(path):find("/$") then refuse("the name or the selector of a DELETE is empty") end
  raw.body, raw.content_type = delete_options(query, decoded_body(call)), "application/json"
  return raw
end
