--- The report's charts, in SVG.
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tag = require("kflua.api.report.html").tag

local charts = {}

local WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 330, 180, 56, 316, 10, 156
local BINS = 24

---@class kflua.Axis
---@field at fun(value: any): number
---@field ticks { at: number, text: string }[]

---@param value number
---@return string
local function three_digits(value)
  return math.type(value) == "integer" and tostring(value) or format.value(tonumber(("%.3g"):format(value)))
end

---@param values any[]
---@param from number
---@param to number
---@return kflua.Axis
local function categories(values, from, to)
  local axis, positions, order = { ticks = {} }, {}, {}
  local word = require("kflua.steps.tune.words").value
  for _, value in ipairs(values) do
    if not positions[word(value)] then order[#order + 1] = word(value) end
    positions[word(value)] = 0
  end
  table.sort(order)
  for i, text in ipairs(order) do
    positions[text] = from + (to - from) * (i - 0.5) / #order
    if (i - 1) % math.ceil(#order / 5) == 0 then
      axis.ticks[#axis.ticks + 1] = { at = positions[text], text = format.clip(text, 10) }
    end
  end
  function axis.at(value) return positions[word(value)] end
  return axis
end

--- Positive numbers that span two orders of magnitude get a log scale.
---@param values any[]
---@param from number
---@param to number
---@param word? fun(value: number): string
---@return kflua.Axis
local function axis_of(values, from, to, word)
  local low, high, is_whole = math.huge, -math.huge, true
  for _, value in ipairs(values) do
    if type(value) ~= "number" then return categories(values, from, to) end
    low, high, is_whole = math.min(low, value), math.max(high, value), is_whole and math.type(value) == "integer"
  end
  local is_log = low > 0 and high / low > 100 and not is_whole
  local warp = is_log and math.log or function(value) return value end
  local function at(value)
    if high == low then return (from + to) / 2 end
    return from + (to - from) * (warp(value) - warp(low)) / (warp(high) - warp(low))
  end
  local middle = (low + high) / 2
  if is_log then
    middle = math.sqrt(low * high)
  elseif is_whole then
    middle = (low + high) // 2
  end
  local ticks = tables.map(
    middle == low and { low, high } or { low, middle, high },
    function(value) return { at = at(value), text = (word or three_digits)(value) } end
  )
  return { at = at, ticks = ticks }
end

---@param caption string
---@param x kflua.Axis
---@param y kflua.Axis
---@param marks table[]
---@return table
local function figure(caption, x, y, marks)
  local rules = tables.map(
    y.ticks,
    function(tick)
      return {
        tag "line" { x1 = LEFT - 6, x2 = RIGHT + 6, y1 = tick.at, y2 = tick.at },
        tag "text" { x = LEFT - 10, y = tick.at + 4, class = "y", tick.text },
      }
    end
  )
  local labels = tables.map(x.ticks, function(tick) return tag "text" { x = tick.at, y = HEIGHT - 6, tick.text } end)
  local svg = tag "svg" {
    viewBox = ("0 0 %d %d"):format(WIDTH, HEIGHT),
    role = "img",
    ["aria-label"] = caption,
    rules,
    labels,
    marks,
  }
  return tag "figure" { tag "figcaption" { caption }, svg }
end

---@param seconds number[]
---@return table
function charts.durations(seconds)
  local counts, longest, most = {}, 1e-3, 1
  for _, value in ipairs(seconds) do
    longest = math.max(longest, value)
  end
  for _, value in ipairs(seconds) do
    local bin = math.min(math.floor(value / longest * BINS), BINS - 1)
    counts[bin] = (counts[bin] or 0) + 1
    most = math.max(most, counts[bin])
  end
  local x, y, bars = axis_of({ 0.0, longest }, LEFT, RIGHT, format.duration), axis_of({ 0, most }, BOTTOM, TOP), {}
  for bin = 0, BINS - 1 do
    local from, count = longest * bin / BINS, counts[bin]
    if count then
      local title = tag "title" { ("%s from %s"):format(format.count(count, "item"), format.duration(from)) }
      bars[#bars + 1] = tag "rect" {
        x = x.at(from),
        y = y.at(count),
        width = (RIGHT - LEFT) / BINS - 1,
        height = BOTTOM - y.at(count),
        title,
      }
    end
  end
  return figure("Items by running time", x, y, bars)
end

---@param caption string
---@param points { x: any, y: number, class: string, title: string }[]
---@param line? { x: number, y: number }[] Drawn as steps.
---@return table
function charts.scatter(caption, points, line)
  local x = axis_of(tables.map(points, function(point) return point.x end), LEFT, RIGHT)
  local y = axis_of(tables.map(points, function(point) return point.y end), BOTTOM, TOP)
  local path = tables.map(
    line,
    function(point, i) return (i == 1 and "M%.1f %.1f" or "H%.1fV%.1f"):format(x.at(point.x), y.at(point.y)) end
  )
  local dots = tables.map(
    points,
    function(point)
      return tag "circle" {
        cx = x.at(point.x),
        cy = y.at(point.y),
        r = 3.5,
        class = point.class,
        tag "title" { point.title },
      }
    end
  )
  return figure(caption, x, y, { line and tag "path" { d = table.concat(path) } or false, dots })
end

return charts
