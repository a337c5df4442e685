--- A controller's counters, and the server of /metrics and /healthz.
local Semaphore = require "kflua.task.semaphore"
local core = require "kflua.core"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local REQUEST_SECONDS, MAX_REQUEST = 10, 16384
local MAX_CONNECTIONS = 64 -- so that clients cannot use up the descriptors, which would end the controller

---@class kflua.Metrics
---@field private values table<string, table<string, number>> By name, and then by labels.
local Metrics = {}
Metrics.__index = Metrics

---@return kflua.Metrics
function Metrics.new() return setmetatable({ values = {} }, Metrics) end

---@param samples? kflua.Sample[]
function Metrics:count(samples)
  for _, sample in ipairs(samples or {}) do
    local labels, series = {}, self.values[sample.name] or {}
    for name, value in tables.sorted(sample.labels) do
      labels[#labels + 1] = ('%s="%s"'):format(name, tostring(value):gsub('[\\"]', "\\%0"):gsub("\n", "\\n"))
    end
    local key = table.concat(labels, ",")
    self.values[sample.name], series[key] = series, (series[key] or 0) + (sample.value or 1)
  end
end

--- In Prometheus' text format.
---@param type "counter"|"gauge"
---@return string
function Metrics:text(type)
  local lines = {}
  for name, series in tables.sorted(self.values) do
    lines[#lines + 1] = ("# TYPE %s %s\n"):format(name, type)
    for labels, value in tables.sorted(series) do
      lines[#lines + 1] = ("%s{%s} %s\n"):format(name, labels, core.number_text(value))
    end
  end
  return table.concat(lines)
end

---@param socket kflua.core.Socket
---@param pages table<string, fun(): string>
local function answer(socket, pages)
  local request = ""
  while not request:find("\r?\n\r?\n") and #request < MAX_REQUEST do
    request = request .. (socket:read() or "\n\n")
  end
  local page = pages[request:match("^GET ([^ ?]*)")]
  local status, body = "404 Not Found", "not found\n"
  if page then
    local ok, result = tasks.try(page)
    status, body = "200 OK", result
    if not ok then
      status, body = "500 Internal Server Error", tostring(result) .. "\n"
    end
  end
  local head =
    "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
  socket:write(head:format(status, #body) .. body)
end

--- Serves until it is cancelled.
---@param listener kflua.core.Listener
---@param pages table<string, fun(): string>
function Metrics.serve(listener, pages)
  local connections = Semaphore.new(MAX_CONNECTIONS)
  while true do
    local share = connections:take(1)
    local socket = listener:accept()
    core.spawn("child", function()
      local _ <close> = share
      local _ <close> = socket
      tasks.try(tasks.timeout, REQUEST_SECONDS, answer, socket, pages) -- a client may go away
    end)
  end
end

return Metrics
