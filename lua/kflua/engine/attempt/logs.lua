--- Reads an attempt's logs: to show them, for their metrics, and for their last lines.
local Meter = require "kflua.engine.metrics.meter"
local Scanner = require "kflua.engine.metrics.scanner"
local core = require "kflua.core"
local log_lines = require "kflua.base.log_lines"
local pod_logs = require "kflua.kube.pod_logs"
local pod_status = require "kflua.kube.pod_status"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.LogReader
---@field metrics table<string, number>
---@field ranges table<string, { min: number, max: number }>
---@field private context kflua.AttemptContext
---@field private meter kflua.Meter
---@field private scanners table<string, kflua.Scanner> By pod, for the logs that were read to their end.
---@field private tails table<string, kflua.LogTail> By pod.
---@field private latest? string
---@field private is_whole? boolean The lead pod's log has been read to its end, or is refused for good.
---@field private problem? string Why it has not.
local Reader = {}
Reader.__index = Reader

--- By run, the searches in which a trial has reported its objective plainly.
---@type table<kflua.Owner, table<string, true>>
local plain_searches = setmetatable({}, { __mode = "k" })

--- By run, the steps and searches that were warned about, with the subjects.
---@type table<kflua.Owner, table<any, table<string, true>>>
local warned = setmetatable({}, { __mode = "k" })

--- Warns once for a step, or for all the trials of a search.
---@param context kflua.AttemptContext
---@param subject string
---@param text string
local function warn_once(context, subject, text)
  local owners, owner = warned[context.owner] or {}, context.search or context.name
  warned[context.owner], owners[owner] = owners, owners[owner] or {}
  if owners[owner][subject] then return end
  owners[owner][subject] = true
  context.log:write("warn", ("%s: %s"):format(context.name, text))
end

--- Passes reports on to the observer. Once one trial of a search has given a plain report, the others' reports in other
--- forms are held back: early stopping would compare unlike things.
---@param context kflua.AttemptContext
---@return kflua.MetricListener
local function listener_of(context)
  local listener = {}
  function listener.report(name, value, is_plain)
    if not context.observer.on_metric then return end
    if context.search and name == context.observer.objective then
      plain_searches[context.owner] = plain_searches[context.owner] or {}
      local searches = plain_searches[context.owner]
      if searches[context.search] and not is_plain then return end
      if is_plain then searches[context.search] = true end
    end
    context.observer.on_metric(name, value)
  end
  function listener.retract(name)
    if name == context.observer.objective and context.observer.on_reset then context.observer.on_reset() end
  end
  return listener
end

---@param context kflua.AttemptContext
---@return kflua.LogReader
function Reader.new(context)
  local meter = Meter.new(listener_of(context))
  local self =
    { context = context, meter = meter, metrics = meter.latest, ranges = meter.ranges, tails = {}, scanners = {} }
  return setmetatable(self, Reader)
end

--- Voids the metrics so far, as the program has begun again.
function Reader:reset_metrics()
  self.meter, self.scanners = Meter.new(listener_of(self.context)), {}
  self.metrics, self.ranges = self.meter.latest, self.meter.ranges
  if self.context.observer.on_reset then self.context.observer.on_reset() end
end

---@private
---@return kflua.Scanner
function Reader:new_scanner()
  local context = self.context
  local names = tables.append({}, context.options.metrics)
  names[#names + 1] = context.observer.objective
  self.meter:want(names, context.options.metrics ~= nil)
  return Scanner.new(self.meter, context.observer.find_metrics)
end

---@class kflua.LogSource
---@field pod table
---@field follow boolean
---@field is_lead boolean Its metrics are the step's.
---@field label? string Shown in front of each line. With none, nothing is shown.
---@field is_old? boolean What it has printed so far was shown by an earlier driver.

---@private
---@param source kflua.LogSource
function Reader:pump(source)
  local pod, backend = source.pod, self.context.owner:backend()
  local show, shown = source.label and self.context.on_line, 0
  local container, tail = pod_status.log_container_of(pod), log_lines.new_tail()
  local function on_server_error(err)
    if source.is_lead then self.problem = err.message end
    warn_once(self.context, "log is away", "its log cannot be read yet; trying again: " .. err.message)
  end
  if show and source.is_old then
    local function count() shown = shown + 1 end
    local counting = { container = container, on_line = count, on_server_error = on_server_error }
    tasks.unwrap(pod_logs.read(backend, pod, counting))
  end
  self.tails[pod.metadata.uid] = tail
  local options, scanner = { container = container, follow = source.follow, on_server_error = on_server_error }, nil
  if source.is_lead then self.latest = pod.metadata.uid end
  if source.is_lead and container == pod_status.main_of(pod) then
    scanner = self:new_scanner()
    function options.on_piece(piece) scanner:feed(piece) end
  end
  function options.on_line(line)
    line = log_lines.last_drawn(line)
    tail:add(line)
    if show and tail.count > shown then
      show(source.label --[[@as string]], line)
    end
  end
  tasks.unwrap(pod_logs.read(backend, pod, options))
  self.scanners[pod.metadata.uid] = scanner
end

--- Reads the metrics in what a pod printed after its last line, once it is known how the pod ended.
---@param pod table
---@param exit_code? integer
function Reader:finish(pod, exit_code)
  local scanner = self.scanners[pod.metadata.uid]
  if not scanner then return end
  scanner:finish(exit_code)
  for _, name in ipairs(self.meter.names) do
    local doubt = self.metrics[name] and self.meter:doubt(name)
    if doubt then warn_once(self.context, "metric " .. name, doubt) end
  end
end

--- A log that the driver may not read does not fail the step, but it is not passed over in silence.
---@param source kflua.LogSource
function Reader:read(source)
  if source.is_lead then
    self.is_whole, self.problem = false, "it did not come to an end"
  end
  local ok, err = tasks.try(self.pump, self, source)
  if source.is_lead then
    local is_lost = core.is_error(err, "NotFound")
      or core.is_error(err, "Expired")
      or (tables.dig(err, "status") or 0) >= 500
    self.is_whole, self.problem = not is_lost, tostring(err)
  end
  if ok or pod_logs.is_absent(err, source.pod, pod_status.main_of(source.pod)) then return end
  if not source.is_lead then
    warn_once(
      self.context,
      "log",
      ("the log of pod %s cannot be read: %s"):format(source.pod.metadata.name, tostring(err))
    )
    return
  end
  self.metrics, self.ranges = {}, {} -- the last of a part of the log would pass for the final ones
  warn_once(
    self.context,
    "log of " .. self.context.name,
    "its log cannot be read, so it has no metrics: " .. tostring(err)
  )
end

--- Why the metrics may be incomplete, if another attempt could do better.
---@return string?
function Reader:loss()
  if self.is_whole then return nil end
  return "its log could not be read: " .. (self.problem or "its pod was gone")
end

---@param pod? table By default, the lead pod.
---@param most? integer Lines.
---@return string
function Reader:tail(pod, most)
  local tail = self.tails[pod and pod.metadata.uid or self.latest]
  if not tail then return "" end
  return tail:text(most)
end

return Reader
