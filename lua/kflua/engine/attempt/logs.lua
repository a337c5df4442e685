--- Reads an attempt's logs: to show them, for their metrics, and for their last lines.
local Meter = require "kflua.engine.metrics.meter"
local Scanner = require "kflua.engine.metrics.scanner"
local core = require "kflua.core"
local format = require "kflua.base.format"
local lines_of = require("kflua.kube.client").lines_of
local pod_status = require "kflua.kube.pod_status"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local TAIL_LINES, TAIL_LINE_BYTES, TAIL_BYTES = 20, 400, 4000

---@class kflua.LogReader
---@field metrics table<string, number>
---@field ranges table<string, { min: number, max: number }>
---@field private step kflua.Step
---@field private meter kflua.Meter
---@field private scanners table<string, kflua.Scanner> By pod, for the logs that were read to their end.
---@field private tails table<string, string[]> By pod; each is a ring, with the count of lines at 0.
---@field private latest? string
local Reader = {}
Reader.__index = Reader

--- By run, the searches in which a trial has reported its objective plainly.
---@type table<kflua.Run, table<string, true>>
local plain_searches = setmetatable({}, { __mode = "k" })

--- By run, the steps and searches that were warned about, with the subjects.
---@type table<kflua.Run, table<any, table<string, true>>>
local warned = setmetatable({}, { __mode = "k" })

--- Warns once for a step, or for all the trials of a search.
---@param step kflua.Step
---@param subject string
---@param text string
local function warn_once(step, subject, text)
  local owners, owner = warned[step.run] or {}, step.parent or step.name
  warned[step.run], owners[owner] = owners, owners[owner] or {}
  if owners[owner][subject] then return end
  owners[owner][subject] = true
  step.run.log:write("warn", ("%s: %s"):format(step.name, text))
end

--- Passes reports on to a step. Once one trial of a search has given a plain report, the others' reports in other
--- forms are held back: early stopping would compare unlike things.
---@param step kflua.Step
---@return kflua.MetricListener
local function listener_of(step)
  local listener = {}
  function listener.report(name, value, is_plain)
    if not step.on_metric then return end
    if step.parent and name == step.objective then
      plain_searches[step.run] = plain_searches[step.run] or {}
      local searches = plain_searches[step.run]
      if searches[step.parent] and not is_plain then return end
      if is_plain then searches[step.parent] = true end
    end
    step.on_metric(name, value)
  end
  function listener.retract(name)
    if name == step.objective and step.on_attempt then step.on_attempt() end
  end
  return listener
end

---@param step kflua.Step
---@return kflua.LogReader
function Reader.new(step)
  local meter = Meter.new(listener_of(step))
  local self = { step = step, meter = meter, metrics = meter.latest, ranges = meter.ranges, tails = {}, scanners = {} }
  return setmetatable(self, Reader)
end

---@private
---@return kflua.Scanner
function Reader:new_scanner()
  local step = self.step
  local names = tables.append({}, step.options.metrics)
  names[#names + 1] = step.objective
  self.meter:want(names, step.options.metrics ~= nil)
  return Scanner.new(self.meter, step.find_metrics)
end

---@class kflua.LogSource
---@field pod table
---@field follow boolean
---@field is_lead boolean Its metrics are the step's.
---@field label? string Shown in front of each line. With none, nothing is shown.
---@field is_old? boolean What it has printed so far was shown by an earlier driver.

---@private
---@param source kflua.LogSource
---@param follow boolean
---@return kflua.Stream<string>
function Reader:open(source, follow)
  local metadata, query = source.pod.metadata, { container = pod_status.main_of(source.pod), follow = follow or nil }
  return self.step.run
    :backend()
    :logs { resource = resources.known.pods, namespace = metadata.namespace, name = metadata.name, query = query }
end

---@private
---@param source kflua.LogSource
function Reader:pump(source)
  local display, shown = source.label and self.step.run.options.display, 0
  if display and source.is_old then
    local past <close> = self:open(source, false)
    for _ in lines_of(past) do
      shown = shown + 1
    end
  end
  ---@type table<integer, any>
  local tail = { [0] = 0 }
  self.tails[source.pod.metadata.uid] = tail
  if source.is_lead then self.latest = source.pod.metadata.uid end
  local stream <close> = self:open(source, source.follow)
  local scanner = source.is_lead and self:new_scanner()
  local function next_piece()
    local piece = stream:next()
    if piece and scanner then scanner:feed(piece) end
    return piece
  end
  for line in lines_of { next = next_piece } do
    -- A progress bar redraws its line after each carriage return.
    if line:find("\r", 1, true) then line = line:gsub("\r+$", ""):reverse():match("^[^\r]*"):reverse() end
    tail[tail[0] % TAIL_LINES + 1], tail[0] = line, tail[0] + 1
    if display and tail[0] > shown then
      display:job_line(self.step, source.label --[[@as string]], line)
    end
  end
  if scanner then self.scanners[source.pod.metadata.uid] = scanner end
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
    if doubt then warn_once(self.step, "metric " .. name, doubt) end
  end
end

--- A log that cannot be read does not fail the step, but it is not passed over in silence.
---@param source kflua.LogSource
function Reader:read(source)
  local ok, err = tasks.try(self.pump, self, source)
  if ok or core.is_error(err, "NotFound") or core.is_error(err, "BadRequest") then return end
  if not source.is_lead then
    warn_once(
      self.step,
      "log",
      ("the log of pod %s cannot be read: %s"):format(source.pod.metadata.name, tostring(err))
    )
    return
  end
  self.metrics, self.ranges = {}, {} -- the last of a part of the log would pass for the final ones
  if self.step.log_problem then return end
  self.step.log_problem = true
  self.step.run.log:write(
    "warn",
    ("%s: its log cannot be read, so it has no metrics: %s"):format(self.step.name, tostring(err))
  )
end

---@param pod? table By default, the lead pod.
---@param most? integer Lines.
---@return string
function Reader:tail(pod, most)
  local tail, lines, size = self.tails[pod and pod.metadata.uid or self.latest] or { [0] = 0 }, {}, 0
  for n = tail[0], math.max(tail[0] - (most or TAIL_LINES) + 1, 1), -1 do
    local line = format.clip(tail[(n - 1) % TAIL_LINES + 1], TAIL_LINE_BYTES) .. "\n"
    size = size + #line
    if size > TAIL_BYTES then break end
    table.insert(lines, 1, line)
  end
  return table.concat(lines)
end

return Reader
