--- Reads an attempt's logs: to show them, for their metrics, and for their last lines.
local core = require "kflua.core"
local format = require "kflua.base.format"
local lines_of = require("kflua.kube.client").lines_of
local reading = require "kflua.attempt.reading"
local resources = require "kflua.kube.resources"
local tasks = require "kflua.task"

local TAIL_LINES, TAIL_LINE_BYTES, TAIL_BYTES = 20, 400, 4000
local MAX_METRICS = 200

---@class kflua.LogReader
---@field metrics table<string, number>
---@field ranges table<string, { min: number, max: number }>
---@field private step kflua.Step
---@field private count integer Of the metrics.
---@field private tails table<string, string[]> By pod; each is a ring, with the count of lines at 0.
---@field private latest? string
local Reader = {}
Reader.__index = Reader

local decoder

--- The metrics in a line, as a list of name, value, name, value...
---@param line string
---@return any[]?
function Reader.find_metrics(line)
  if line:byte() ~= 123 then return core.find_metrics(line) end
  decoder = decoder or require("cjson").new() -- it reads the NaN and Infinity that Python writes
  local ok, object = pcall(decoder.decode, line)
  if not ok then return core.find_metrics(line) end
  local found = {}
  for name, value in pairs(object) do
    if type(value) == "number" and #name <= 128 then
      found[#found + 1], found[#found + 2] = name, math.tointeger(value) or value
    end
  end
  return found
end

---@param step kflua.Step
---@return kflua.LogReader
function Reader.new(step) return setmetatable({ step = step, metrics = {}, ranges = {}, count = 0, tails = {} }, Reader) end

---@private
---@param name string
---@param value number
function Reader:measure(name, value)
  if not self.metrics[name] then
    if self.count >= MAX_METRICS and name ~= self.step.objective then return end
    self.count = self.count + 1
  end
  self.metrics[name] = value
  local range = self.ranges[name]
  if value == value then
    self.ranges[name] = range or { min = value, max = value }
    if range then
      range.min, range.max = math.min(range.min, value), math.max(range.max, value)
    end
  end
  if self.step.on_metric then self.step.on_metric(name, value) end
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
  local metadata, query = source.pod.metadata, { container = reading.main_of(source.pod), follow = follow or nil }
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
  local tail, find = { [0] = 0 }, source.is_lead and (self.step.find_metrics or Reader.find_metrics)
  self.tails[source.pod.metadata.uid] = tail
  if source.is_lead then self.latest = source.pod.metadata.uid end
  local stream <close> = self:open(source, source.follow)
  for line in lines_of(stream) do
    local found = find and find(line)
    for i = 1, found and #found or 0, 2 do
      self:measure(found[i], found[i + 1]) ---@diagnostic disable-line: need-check-nil
    end
    -- A progress bar redraws its line after each carriage return.
    if line:find("\r", 1, true) then line = line:gsub("\r+$", ""):reverse():match("^[^\r]*"):reverse() end
    tail[tail[0] % TAIL_LINES + 1], tail[0] = line, tail[0] + 1
    if display and tail[0] > shown then
      display:job_line(self.step, source.label --[[@as string]], line)
    end
  end
end

--- A log that cannot be read does not fail the step, but it is not passed over in silence.
---@param source kflua.LogSource
function Reader:read(source)
  local ok, err = tasks.try(self.pump, self, source)
  if ok or core.is_error(err, "NotFound") or core.is_error(err, "BadRequest") or self.step.log_problem then return end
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
