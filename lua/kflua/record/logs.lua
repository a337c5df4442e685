--- The logs of a run's pods, for anyone: they need no driver.
local KEYS = require "kflua.base.labels"
local attempt_status = require "kflua.record.attempt_status"
local core = require "kflua.core"
local naming = require "kflua.record.naming"
local pod_logs = require "kflua.kube.pod_logs"
local pod_status = require "kflua.kube.pod_status"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local logs = {}

local PODS = resources.known.pods

---@class kflua.LogOptions
---@field step? string
---@field index? integer
---@field tail? integer
---@field container? string
---@field history kflua.RunHistory For the last lines of pods that are gone.

---@alias kflua.LineSink fun(line: string, label?: string)

---@param backend kflua.Backend
---@param run_id string
---@param options kflua.LogOptions
---@return kflua.Request
local function pod_request(backend, run_id, options)
  local terms =
    { KEYS.run .. "=" .. run_id, options.step and KEYS.step .. "=" .. naming.label(options.step) or KEYS.step }
  terms[#terms + 1] = options.index and KEYS.index .. "=" .. options.index
  return { resource = PODS, namespace = backend.namespace, query = { labelSelector = table.concat(terms, ",") } }
end

---@param step string
---@param index? integer|string
---@param member? string
---@param options kflua.LogOptions
---@return string? label Nil where only one pod can be meant.
local function label_for(step, index, member, options)
  if options.step and not member and (not index or options.index) then return nil end
  if index then return ("%s[%s]"):format(step, index) end
  if member then return step .. "/" .. member end
  return step
end

---@param pod table
---@return string step
---@return integer? index
---@return integer attempt
local function place_of(pod)
  local labels = pod.metadata.labels
  local step = tables.dig(pod.metadata, "annotations", KEYS.step) or labels[KEYS.step]
  return step, math.tointeger(tonumber(labels[KEYS.index])), math.tointeger(tonumber(labels[KEYS.attempt])) or 0
end

---@param backend kflua.Backend
---@param pod table
---@param options kflua.LogOptions
---@param follow boolean
---@param sink kflua.LineSink
local function print_pod(backend, pod, options, follow, sink)
  local step, index = place_of(pod)
  local label = label_for(step, index, pod.metadata.labels[KEYS.role] and attempt_status.member_name(pod), options)
  pod_logs.read(backend, pod, {
    container = options.container or pod_status.log_container_of(pod),
    tail = options.tail,
    follow = follow,
    on_line = function(line) sink(line, label) end,
  })
end

---@param step kflua.StepRecord
---@param index integer
---@param options kflua.LogOptions
---@param sink kflua.LineSink
local function print_recorded(step, index, options, sink)
  if (options.container or "main") ~= "main" then return end -- no other container's lines are recorded
  local unit = step.units[index]
  local lines = core.split_lines(unit.entries[#unit.entries].result.log_tail or "")
  local label = label_for(step.name, nil, nil, options)
  if step.kind == "array" then label = label_for(step.name, index, nil, options) end
  for i = math.max(#lines - (options.tail or #lines) + 1, 1), #lines do
    sink(lines[i], label)
  end
end

--- The names of the steps that were asked for.
---@param options kflua.LogOptions
---@param order string[] Of all the run's steps.
---@return string[]
local function wanted_steps(options, order)
  if options.step then return { options.step } end
  return order
end

---@param options kflua.LogOptions
---@param index integer
---@return boolean
local function is_wanted(options, index) return not options.index or index == options.index end

--- Gives the latest attempt of each job and item, in the order of the run.
---@param backend kflua.Backend
---@param pods table[]
---@param options kflua.LogOptions
---@param sink kflua.LineSink
local function print_latest(backend, pods, options, sink)
  local latest, order = {}, tables.append({}, options.history.order)
  table.sort(
    pods,
    function(a, b)
      return a.metadata.creationTimestamp .. a.metadata.name < b.metadata.creationTimestamp .. b.metadata.name
    end
  )
  for _, pod in ipairs(pods) do
    local step, index, attempt = place_of(pod)
    if not latest[step] and not options.history.steps[step] then order[#order + 1] = step end
    latest[step] = latest[step] or {}
    local known = latest[step][index or 0]
    if not known or known.attempt < attempt then latest[step][index or 0] = { attempt = attempt } end
    if latest[step][index or 0].attempt == attempt then table.insert(latest[step][index or 0], pod) end
  end
  for _, name in ipairs(wanted_steps(options, order)) do
    local step, live, indexes = options.history.steps[name] or { units = {} }, latest[name] or {}, {}
    for index in pairs(tables.merge(step.units, live)) do
      if is_wanted(options, index) then table.insert(indexes, index) end
    end
    table.sort(indexes)
    for _, index in ipairs(indexes) do
      local unit = step.units[index] or { number = 0 }
      local is_gone = not live[index] or live[index].attempt < unit.number + (unit.is_outdated and 1 or 0)
      if not is_gone then
        for _, pod in ipairs(live[index]) do
          if pod_status.of(pod).state ~= "Waiting" then print_pod(backend, pod, options, false, sink) end
        end
      elseif not unit.is_outdated then
        print_recorded(step, index, options, sink)
      end
    end
  end
end

---@param session kflua.Session
---@param run_id string
---@param options kflua.LogOptions
---@param sink kflua.LineSink
function logs.read(session, run_id, options, sink)
  local backend = session:backend()
  print_latest(
    backend,
    (core.kube.list(backend, pod_request(backend, run_id, options), pod_status.trim)),
    options,
    sink
  )
end

---@param session kflua.Session
---@param run_id string
---@param options kflua.LogOptions
---@param sink kflua.LineSink
---@param is_over fun(): kflua.RunHistory?
local function follow(session, run_id, options, sink, is_over)
  local backend, changed, pumps, printed = session:backend(), core.signal(), {}, {}
  local request = pod_request(backend, run_id, options)
  local cache <close> = core.kube.cache(backend, request, { trim = pod_status.trim })
  cache:listen("*", function() changed:notify() end)
  local function pump(pod)
    local step, index = place_of(pod)
    print_pod(backend, pod, options, true, function(line, label)
      printed[("%s\0%d"):format(step, index or 0)] = true
      sink(line, label)
    end)
  end
  --- Whether anything is still to come from these pods.
  local function attend(pods)
    local is_busy = false
    for _, pod in pairs(pods) do
      local uid, is_waiting = pod.metadata.uid, pod_status.of(pod).state == "Waiting"
      if not pumps[uid] and not is_waiting then pumps[uid] = core.spawn("vital", pump, pod) end
      is_busy = is_busy or is_waiting or not pumps[uid]:done()
    end
    return is_busy
  end

  local history, next_look = nil, 0
  while not history do
    if not attend(cache:sync().objects) and core.now() >= next_look then
      history, next_look = is_over(), core.now() + 1
      if history and attend((core.kube.list(backend, request, pod_status.trim))) then history = nil end
    end
    if not history then changed:wait(0.25) end
  end
  for _, task in pairs(pumps) do
    task:join()
  end
  -- A quick item's pod may have been deleted before its log could be read.
  for _, name in ipairs(wanted_steps(options, history.order)) do
    local step = history.steps[name] or { units = {} }
    for index = 0, math.max((step.size or 1) - 1, 0) do
      local is_missing = step.units[index] and not printed[("%s\0%d"):format(name, index)]
      if is_missing and is_wanted(options, index) then print_recorded(step, index, options, sink) end
    end
  end
end

--- Follows every pod as it starts, until none is left and `is_over` says that no other will come.
---@param session kflua.Session
---@param run_id string
---@param options kflua.LogOptions
---@param sink kflua.LineSink
---@param is_over fun(): kflua.RunHistory? Gives the latest history once it is.
function logs.follow(session, run_id, options, sink, is_over)
  tasks.group(follow, session, run_id, options, sink, is_over)
end

return logs
