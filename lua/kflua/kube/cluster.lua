--- The backend that is a Kubernetes cluster.
local Transport = require "kflua.kube.transport"
local core = require "kflua.core"
local resources = require "kflua.kube.resources"
local status = require "kflua.kube.status"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local METHODS = { get = "GET", list = "GET", create = "POST", update = "PUT", patch = "PATCH", delete = "DELETE" }
local PATCH_TYPES = {
  json = "application/json-patch+json",
  merge = "application/merge-patch+json",
  apply = "application/apply-patch+yaml",
}
local METADATA_ONLY = "application/json;as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1,application/json"

-- A short watch is how a frozen server is noticed when nothing else is being asked of it.
local WATCH_SECONDS, WATCH_SLACK = 60, 10

---@class kflua.Cluster: kflua.Backend
---@field private transport kflua.Transport
---@field private discovered? kflua.Resource[]
---@field private schemas table<string, table|false>
local Cluster = { name = "cluster", parallelism = 100, needs_image = true }
Cluster.__index = Cluster

---@param request kflua.Request
---@return kflua.Detail
local function detail_of(request) return request.managed_fields and "whole" or request.status_only and "brief" or "lean" end

---@param config kflua.ClusterConfig
---@param settings kflua.Settings
---@param log kflua.Log
---@return kflua.Cluster
function Cluster.open(config, settings, log)
  local transport = Transport.new(config, settings, log)
  local namespace = settings.namespace or config.namespace
  return setmetatable(
    { transport = transport, title = transport.address, namespace = namespace, schemas = {} },
    Cluster
  )
end

function Cluster:close() self.transport:close() end

---@param refresh? boolean
---@return kflua.Resource[]
function Cluster:resources(refresh)
  if refresh or not self.discovered then self.discovered = require("kflua.kube.discovery")(self.transport) end
  return self.discovered
end

---@param resource kflua.Resource
---@return table?
function Cluster:schemas_of(resource)
  local path = (resource.group == "" and "/openapi/v3/api/" or "/openapi/v3/apis/") .. resources.api_version(resource)
  if self.schemas[path] == nil then
    local ok, document = tasks.try(self.transport.get, self.transport, path)
    if not ok and core.is_error(document, "Unavailable") then error(document, 0) end
    self.schemas[path] = ok and tables.dig(document, "components", "schemas") or false
  end
  return self.schemas[path] or nil
end

--- A write whose answer was lost is refused when it is repeated. This finds out whether the first went through.
---@private
---@param request kflua.Request
---@param err kflua.Error
---@return table? reply
function Cluster:recover(request, err)
  if request.verb == "delete" and err.kind == "NotFound" then return { kind = "Status", status = "Success" } end
  local is_whole = request.verb == "create" and err.kind == "AlreadyExists"
    or request.verb == "update" and err.kind == "Conflict"
  if not is_whole then return nil end
  local wanted = core.copy(request.body) --[[@as table]]
  local live = self:request {
    verb = "get",
    resource = request.resource,
    namespace = request.namespace,
    name = wanted.metadata.name,
  }
  wanted.metadata.resourceVersion, wanted.metadata.generation, wanted.metadata.managedFields = nil, nil, nil
  wanted.stringData, wanted[request.subresource == "status" and "spec" or "status"] = nil, nil
  return require("kflua.kube.subset").holds(wanted, live) and live or nil
end

---@param request kflua.Request
---@return table
function Cluster:request(request)
  local call = {
    method = METHODS[request.verb],
    path = core.api_path(request),
    accept = request.metadata_only and METADATA_ONLY:format(request.verb == "list" and "List" or "") or nil,
    body = request.body and core.json.encode(request.body),
    content_type = request.body and (PATCH_TYPES[request.patch_type] or "application/json"),
    once = request.patch_type == "json",
    urgent = request.urgent,
    guard = request.guard,
  }
  local ok, result = tasks.try(self.transport.send, self.transport, call)
  if not ok then return call.uncertain and self:recover(request, result) or error(result, 0) end
  local transfer <close> = result
  if request.unread then return {} end
  local decoded, reply = pcall(transfer.json, transfer, detail_of(request))
  if decoded and type(reply) == "table" then return reply end
  error(
    core.error("ServerError", ("%s did not answer with a Kubernetes object: %s"):format(self.title, tostring(reply)))
  )
end

---@param request kflua.Request
---@param seconds number
---@return kflua.core.Transfer
function Cluster:stream(request, seconds)
  local is_lasting = request.query.watch or request.query.follow
  return self.transport:send {
    method = "GET",
    path = core.api_path(request),
    stream_seconds = seconds,
    is_lasting = is_lasting,
  }
end

---@class kflua.ClusterWatch
---@field transfer kflua.core.Transfer
---@field transport kflua.Transport
---@field detail kflua.Detail
local Watch = {}
Watch.__index = Watch

---@return kflua.WatchEvent?
function Watch:next()
  local event, err = self.transfer:read_json(self.detail)
  if err and err.kind == "Limit" then error(err) end
  if err then self.transport:troubled() end
  if event and event.type == "ERROR" then error(status.error(event.object.code or 500, event.object)) end
  return event
end

function Watch:close() self.transfer:close() end
Watch.__close = Watch.close

---@param request kflua.Request
---@return kflua.Stream<kflua.WatchEvent>
function Cluster:watch(request)
  local seconds = math.ceil(WATCH_SECONDS * tasks.jitter())
  local query = tables.merge({ watch = true, allowWatchBookmarks = true, timeoutSeconds = seconds }, request.query)
  local transfer = self:stream(tables.merge(request, { query = query }), query.timeoutSeconds + WATCH_SLACK)
  return setmetatable({ transfer = transfer, transport = self.transport, detail = detail_of(request) }, Watch)
end

---@param request kflua.Request
---@return kflua.Stream<string>
function Cluster:logs(request)
  return require("kflua.kube.log_stream").open(self, request) --[[@as any]]
end

---@param spec table
---@return string? problem
function Cluster.check_pod(_, spec)
  for _, container in ipairs(spec.containers) do
    if not container.image then return "a cluster needs an image: give the step one, or use --image" end
  end
end

---@param run_id string
---@param claim? string
---@return kflua.Workspace?
function Cluster.workspace(_, run_id, claim)
  return claim and { path = "/kflua/workspace", claim = claim, folder = run_id } or nil
end

---@param service string
---@param hostname string
---@param port integer
---@return string host
---@return integer port
function Cluster:peer(service, hostname, port) return ("%s.%s.%s.svc"):format(hostname, service, self.namespace), port end

return Cluster
