--- The report's timeline: a row for each step, and in it each attempt's wait and its run.
local core = require "kflua.core"
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"
local tag = require("kflua.api.report.html").tag

local MAX_LANES = 60 -- of an array's items; more would be thinner than a pixel
local MAX_LINKS = 4

---@param step kflua.StepRecord
---@return string
local function state_of(step) return (step.result or step.status or { state = "Waiting" }).state end

---@param class string
---@param from number
---@param to number
---@param title string
---@param span { from: number, to: number }
---@param lane? string
---@return table
local function bar(class, from, to, title, span, lane)
  local length = math.max(span.to - span.from, 1e-3)
  local place = ("left:%.2f%%;width:%.2f%%;"):format(
    math.max(from - span.from, 0) / length * 100,
    math.max(to - from, 0) / length * 100
  )
  return tag "i" {
    class = class,
    style = place .. (lane or ""),
    title = ("%s, %s"):format(title, format.duration(to - from)),
  }
end

---@param step kflua.StepRecord
---@param span { from: number, to: number }
---@return table[]
local function bars_of(step, span)
  local bars, size = {}, step.size or 1
  local lanes = math.min(size, MAX_LANES)
  for lane = 0, lanes - 1 do
    local index = lane * size // lanes
    local place
    if size > 1 then place = ("top:%.2f%%;height:%.2f%%"):format(lane / lanes * 100, 90 / lanes) end
    for _, entry in ipairs(tables.dig(step.units, index, "entries") or {}) do
      local result, title =
        entry.result, ("%sattempt %d"):format(step.size and ("item %d, "):format(index) or "", entry.number)
      bars[#bars + 1] =
        bar("Waiting", result.created_at, result.started_at or result.finished_at, title .. ": waiting", span, place)
      if result.started_at then
        bars[#bars + 1] = bar(
          result.state,
          result.started_at,
          result.finished_at,
          title .. ": " .. (result.reason or result.state),
          span,
          place
        )
      end
    end
  end
  local state = state_of(step)
  if #bars == 0 or not step.result and not step.size then
    local last = tables.dig(step.units, 0, "entries")
    local from = last and math.max(last[#last].result.finished_at, step.time) or step.time
    bars[#bars + 1] = bar(state, from, tables.dig(step.result, "finished_at") or span.to, state, span)
  end
  return bars
end

---@param run kflua.RunSummary
---@param history kflua.RunHistory
---@return table
return function(run, history)
  local span, positions = { from = run.created_at, to = run.finished_at or run.seen_at }, {}
  for i, name in ipairs(history.order) do
    local step = history.steps[name]
    positions[name], span.to = i, math.max(span.to, step.time, tables.dig(step.result, "finished_at") or 0)
  end
  local ticks = tables.map(
    { 0, 0.25, 0.5, 0.75, 1 },
    function(share) return tag "span" { format.duration(share * (span.to - span.from)) } end
  )
  local rows = tables.map(history.order, function(name, i)
    local step = history.steps[name]
    local after, state = {}, state_of(step)
    if step.after and not step.parent then after = core.keys(step.after) end
    local links = tables.map(after, function(other, k)
      if k <= MAX_LINKS then return { tag "a" { href = "#step-" .. (positions[other] or 0), other }, " " } end
    end)
    return tag "tr" {
      id = "step-" .. i,
      class = step.parent and "trial" or "step",
      tag "th" { name },
      tag "td" { step.kind },
      tag "td" { class = state, state },
      tag "td" { links, #after > MAX_LINKS and ("and %d more"):format(#after - MAX_LINKS) },
      tag "td" { tag "div" { class = (step.size or 1) > 1 and "track tall" or "track", bars_of(step, span) } },
    }
  end)
  local heading = tables.map(
    { "Step", "Kind", "State", "After", tag "div" { class = "ticks", ticks } },
    function(cell) return tag "th" { cell } end
  )
  local legend = tables.map(
    { "Waiting", "Running", "Succeeded", "Failed", "Cancelled" },
    function(state) return { tag "i" { class = state }, state } end
  )
  return { tag "table" { class = "timeline", tag "tr" { heading }, rows }, tag "p" { class = "legend", legend } }
end
