--- A container's log from a cluster. It survives a reconnect with no line lost or repeated, by asking for
--- timestamps, resuming at the last one, and passing over the lines that it has already given.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

---@class kflua.LogStream
---@field private cluster kflua.Cluster
---@field private request kflua.Request
---@field private transfer? kflua.core.Transfer
---@field private pending string The start of a line whose timestamp is not whole yet.
---@field private in_line boolean The last piece ended within a line.
---@field private stamp string The latest timestamp. Being of one width, they compare as text.
---@field private given integer Bytes given under that timestamp.
---@field private skip integer Bytes still to pass over after a reconnect.
---@field private old boolean The current line is from before `stamp`.
---@field private resuming boolean
---@field private last_round boolean
local LogStream = {}
LogStream.__index = LogStream

---@param cluster kflua.Cluster
---@param request kflua.Request
---@return kflua.LogStream
function LogStream.open(cluster, request)
  local self = setmetatable({ cluster = cluster, request = request, stamp = "", given = 0 }, LogStream)
  self.last_round = not (request.query and request.query.follow)
  self:connect()
  return self
end

---@private
function LogStream:connect()
  local query = tables.merge(self.request.query, { timestamps = true, follow = not self.last_round })
  self.resuming = self.stamp ~= ""
  if self.resuming then
    query.sinceTime, query.sinceSeconds, query.tailLines = self.stamp:sub(1, 19) .. "Z", nil, nil
  end
  self.pending, self.in_line, self.skip = "", false, self.given
  self.transfer = self.cluster:stream(
    tables.merge(self.request, { query = query, subresource = "log" }),
    self.last_round and 600 or 0
  )
end

---@private
---@param stamp string
function LogStream:begin_line(stamp)
  self.old = self.resuming and stamp < self.stamp
  if stamp > self.stamp then
    self.stamp, self.given, self.skip, self.resuming = stamp, 0, 0, false
  end
end

---@private
---@param piece string
---@return string
function LogStream:strip(piece)
  local text, at, out = self.pending .. piece, 1, {}
  self.pending = ""
  while at <= #text do
    local stop = text:find("\n", at, true)
    if not self.in_line then
      local stamp, after = text:match("^(%d%d%d%d%-[%dT:.-]+Z) ()", at)
      if not stamp and text:find("^unable to retrieve container logs", at) then break end -- the kubelet's, for a pod that is going
      if not stamp and not stop and #text - at < 40 then
        self.pending = text:sub(at)
        break
      end
      self:begin_line(stamp or self.stamp)
      if stamp and not tables.dig(self.request.query, "timestamps") then at = after end
    end
    local part = self.old and "" or text:sub(at, stop)
    out[#out + 1] = part:sub(self.skip + 1)
    self.given, self.skip = self.given + #out[#out], math.max(self.skip - #part, 0)
    self.in_line, at = not stop, (stop or #text) + 1
  end
  return table.concat(out)
end

--- A server ends a log cleanly both when the container has ended and when it has tired of waiting.
---@private
---@return boolean? running Nil if the pod is gone.
function LogStream:is_running()
  local request = self.request
  local get = { verb = "get", resource = request.resource, namespace = request.namespace, name = request.name }
  local ok, pod = pcall(self.cluster.request, self.cluster, get)
  if not ok then return not core.is_error(pod, "NotFound") and error(pod) or nil end
  local statuses, name = tables.dig(pod, "status", "containerStatuses"), tables.dig(request.query, "container")
  return tables.dig(name and tables.named(statuses, name) or tables.dig(statuses, 1), "state", "running") ~= nil
end

---@return string?
function LogStream:next()
  while self.transfer do
    local piece, err = self.transfer:read()
    if piece then
      piece = self:strip(piece)
      if piece ~= "" then return piece end
    else
      self:close()
      if self.last_round and not err then return self.pending ~= "" and self.pending or nil end
      local running = self:is_running()
      if running == nil then return nil end
      self.last_round = self.last_round or not running
      if running or err then core.sleep(0.3) end
      self:connect()
    end
  end
end

function LogStream:close()
  if self.transfer then self.transfer:close() end
  self.transfer = nil
end
LogStream.__close = LogStream.close

return LogStream
