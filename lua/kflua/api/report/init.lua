--- One self-contained HTML page about a run. It has no script, and loads nothing.
local charts = require "kflua.api.report.charts"
local core = require "kflua.core"
local decide = require "kflua.steps.tune.decide"
local format = require "kflua.base.format"
local html = require "kflua.api.report.html"
local tables = require "kflua.base.tables"
local words = require "kflua.steps.tune.words"

local tag = html.tag

local MAX_FAILURES, OPEN_FAILURES, TOP_TRIALS = 20, 2, 5 -- of each step
local HEAD = [[<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">]]

---@param step kflua.StepRecord
---@param index integer
---@param entry table The record of an attempt that failed.
---@param is_open boolean
---@return table
local function failure(step, index, entry, is_open)
  local result = entry.result
  local title = ("%s%s, attempt %d"):format(step.name, step.size and ("[%d]"):format(index) or "", entry.number)
  local details = {
    tag "summary" {
      tag "b" { title },
      (": %s (%s)"):format(result.reason, result.message),
      entry.retry and "; tried again" or "",
    },
    tag "pre" { (result.log_tail or "") ~= "" and result.log_tail or "It printed nothing." },
  }
  if is_open then details.open = "" end
  return tag "details"(details)
end

---@param step kflua.StepRecord
---@return table[]
local function failures_of(step)
  local shown, count = {}, 0
  for index = 0, (step.size or 1) - 1 do
    for _, entry in ipairs(tables.dig(step.units, index, "entries") or {}) do
      if entry.result.state == "Failed" then
        count = count + 1
        if count <= MAX_FAILURES then
          shown[count] = failure(step, index, entry, count <= OPEN_FAILURES and not step.parent)
        end
      end
    end
  end
  if count == 0 and tables.dig(step.result, "state") == "Failed" then
    shown[1] = tag "p" { tag "b" { step.name }, ": ", step.result.message }
  end
  if count > MAX_FAILURES then
    shown[#shown + 1] = tag "p" { ("and %d more of %s"):format(count - MAX_FAILURES, step.name) }
  end
  return shown
end

---@param step kflua.StepRecord
---@return table?
local function array_section(step)
  local seconds, counts = {}, { Succeeded = 0, Failed = 0, Cancelled = 0 }
  for index = 0, step.size - 1 do
    local result = tables.dig(step.units, index, "result")
    if result then counts[result.state] = counts[result.state] + 1 end
    if result and result.started_at then seconds[#seconds + 1] = math.max(result.finished_at - result.started_at, 0) end
  end
  if #seconds == 0 then return nil end
  table.sort(seconds)
  local function quantile(share) return format.duration(seconds[math.max(math.ceil(share * #seconds), 1)]) end
  local facts = html.table {
    { "Items", "Succeeded", "Failed", "Median", "95%", "Longest" },
    { step.size, counts.Succeeded, counts.Failed, quantile(0.5), quantile(0.95), quantile(1) },
  }
  return { tag "h2" { "Array: ", step.name }, tag "div" { class = "row", charts.durations(seconds), facts } }
end

---@param step kflua.StepRecord
---@param history kflua.RunHistory
---@return table?
local function search_section(step, history)
  local experiment = step.details --[[@as kflua.Experiment]]
  local trials = require("kflua.steps.tune.record").trials(history, step.name)
  local ranked, line, best = decide.ranking(experiment, trials), {}, nil
  if not ranked[1] then return nil end
  local function points(x_of)
    return tables.map(trials, function(trial)
      if not trial.value or x_of(trial) == nil then return nil end
      local title = ("%s: %s (%s)"):format(trial.name, format.value(trial.value), words.params(trial.params))
      return { x = x_of(trial), y = trial.value, class = trial == ranked[1] and "best" or trial.state, title = title }
    end)
  end
  for _, trial in ipairs(trials) do
    best = decide.best(experiment, { trial, best })
    if best and trial.value then line[#line + 1] = { x = trial.number, y = best.value } end
  end
  local names = core.keys(ranked[1].params)
  local by_name = tables.map(names, function(name)
    return charts.scatter(
      ("%s by %s"):format(experiment.objective, name),
      points(function(trial) return trial.params[name] end)
    )
  end)
  local rows = { { "Trial", experiment.objective, table.unpack(names) } }
  for i = 1, math.min(#ranked, TOP_TRIALS) do
    rows[i + 1] = {
      ranked[i].name,
      ranked[i].value,
      table.unpack(tables.map(names, function(name) return words.value(ranked[i].params[name]) end)),
    }
  end
  local progress = charts.scatter(
    experiment.objective .. " by trial, and the best so far",
    points(function(trial) return trial.number end),
    line
  )
  return { tag "h2" { "Search: ", step.name }, tag "div" { class = "row", progress, by_name, html.table(rows) } }
end

---@param run kflua.RunSummary
---@param history kflua.RunHistory
---@return string
return function(run, history)
  local failures, sections = {}, {}
  for _, name in ipairs(history.order) do
    local step = history.steps[name]
    tables.append(failures, failures_of(step))
    if step.kind == "array" then
      sections[#sections + 1] = array_section(step)
    elseif step.kind == "tune" then
      sections[#sections + 1] = search_section(step, history)
    end
  end
  local duration = format.duration((run.finished_at or run.seen_at) - run.created_at)
  return "<!doctype html>\n"
    .. tostring(tag "html" {
      lang = "en",
      tag "head" { html.raw(HEAD), tag "title" { run.id }, tag "style" { html.raw(require "kflua.api.report.style") } },
      tag "body" {
        tag "h1" { run.id, " ", tag "span" { class = run.state, run.state } },
        tag "p" { ("%s, started %s, %s"):format(run.script, core.time.format(run.created_at), duration) },
        run.message and tag "pre" { run.message } or false,
        require("kflua.api.report.timeline")(run, history),
        failures[1] and { tag "h2" { "Failures" }, failures } or false,
        sections,
      },
    })
    .. "\n"
end
