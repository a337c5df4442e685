--- Reads the log of one container of a pod, on either backend.
local core = require "kflua.core"
local log_lines = require "kflua.base.log_lines"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local pod_logs = {}

---@class kflua.PodLogOptions
---@field container? string
---@field follow? boolean
---@field previous? boolean
---@field timestamps? boolean
---@field tail? integer Lines.
---@field since? number Seconds.
---@field on_server_error? fun(err: kflua.Error) See kflua.Request.

---@class kflua.PodLogReading: kflua.PodLogOptions
---@field container string
---@field on_piece? fun(piece: string) It sees each piece before the lines that end in it.
---@field on_line? fun(line: string)
---@field verbatim? boolean The lines come as they were written, once the log has ended.

---@param backend kflua.Backend
---@param pod { namespace?: string, name?: string }
---@param options kflua.PodLogOptions
---@return kflua.Stream<string>
function pod_logs.open(backend, pod, options)
  local query = {
    container = options.container,
    follow = options.follow,
    previous = options.previous,
    timestamps = options.timestamps,
    tailLines = options.tail,
  }
  if options.since then query.sinceSeconds = math.max(math.ceil(options.since), 1) end
  return backend:logs {
    resource = resources.known.pods,
    namespace = pod.namespace,
    name = pod.name,
    query = query,
    on_server_error = options.on_server_error,
  }
end

--- Whether an error means that there is no log: the pod is gone, or the container has not run. The server gives
--- BadRequest both for that and for a container that the pod does not have, which is the caller's mistake.
---@param err any
---@param pod table
---@param container string
---@return boolean
function pod_logs.is_absent(err, pod, container)
  if core.is_error(err, "NotFound") then return true end
  if not core.is_error(err, "BadRequest") then return false end
  return (tables.named(pod.spec.containers, container) or tables.named(pod.spec.initContainers, container)) ~= nil
end

--- Reads a log to its end. Gives false and the server's error if there is no log, and raises any other error.
---@param backend kflua.Backend
---@param pod table
---@param reading kflua.PodLogReading
---@return boolean has_log
---@return any why_not
function pod_logs.read(backend, pod, reading)
  local ok, opened = tasks.try(pod_logs.open, backend, pod.metadata, reading)
  if not ok and pod_logs.is_absent(opened, pod, reading.container) then return false, opened end
  local stream <close> = tasks.unwrap(ok, opened)
  local function next_piece()
    local piece = stream:next()
    if piece and reading.on_piece then reading.on_piece(piece) end
    return piece
  end
  if not reading.on_line then
    repeat
    until not next_piece()
    return true
  end
  local lines_of = log_lines.each
  if reading.verbatim then lines_of = log_lines.each_verbatim end
  for line in lines_of { next = next_piece } do
    reading.on_line(line)
  end
  return true
end

return pod_logs
