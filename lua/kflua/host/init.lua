--- The Lua side of kflua.h. A runtime has a Lua state to itself, so this module's state is that runtime's.
local core = require "kflua.core"
local files = require "kflua.base.files"
local outcome = require "kflua.host.outcome"
local settings = require "kflua.session.settings"
local tables = require "kflua.base.tables"

local host = {}

local SWITCH = { ["true"] = true, ["1"] = true, ["false"] = false, ["0"] = false }

local layer, params, limits = {}, {}, {}

--- The latest run. Its status is kept apart from its task, which ends as cancelled whatever it returns.
---@type { task: kflua.core.Task, status?: integer, message?: string }
local latest

---@param key string
---@param value string
---@return integer
local function amount(key, value)
  local ok, number = pcall(core.quantity, value)
  return ok and number >= 1 and math.tointeger(math.floor(number))
    or error(("%s: expected a positive amount such as 64Mi or 1e6, got '%s'"):format(key, value), 0)
end

--- An event as JSON. An array's result leaves out its items, which may be very many.
---@param event table
---@return string
local function encode(event)
  if tables.dig(event, "result", "items") then
    event = tables.merge(event, { result = tables.merge(event.result) })
    event.result.items, event.result.outputs = nil, nil
  end
  return (require("kflua.record.history").encode(event):sub(1, -2))
end

---@param emit fun(json: string)
---@return fun(manifest: table)
local function manifest_emitter(emit)
  return function(manifest) emit(encode { event = "manifest", manifest = manifest }) end
end

---@param emit fun(json: string)
---@param chosen kflua.Settings
---@return fun(message: kflua.Message)
local function message_emitter(emit, chosen)
  return function(message)
    if message.level == "debug" and not chosen.verbose then return end
    local fields = tables.merge(message.fields, { event = "log" })
    emit(require("kflua.base.log").json(tables.merge(message, { fields = fields })))
  end
end

--- Makes the settings hold outside a run too.
---@param emit fun(json: string)
local function configure_outside(emit)
  require("kflua.host.outside").configure(function()
    local chosen = settings.load(layer)
    return chosen, message_emitter(emit, chosen), manifest_emitter(emit)
  end)
end

---@param key? string
---@param value? string
---@param emit fun(json: string)
function host.set(key, value, emit)
  local problem, layer_changes = nil, true
  if not key then
    problem = "a key is needed"
  elseif key:find("^param%.") then
    params[key:sub(7)], layer_changes = value, false
  elseif key == "memory-limit" or key == "instruction-limit" then
    limits[key], layer_changes = value and amount(key, value), false
  elseif key == "sandbox" then
    if value and SWITCH[value] == nil then error("sandbox: expected true or false", 0) end
    layer.sandbox = SWITCH[value]
  elseif value and (key == "remote" or key == "schedule" or key == "include") then
    problem = key .. " is for the kflua command alone"
  else
    problem =
      settings.put(layer, key, (key == "policies" or key == "cleanup") and value and core.yaml.decode(value) or value)
  end
  if problem then error(problem, 0) end
  if layer_changes then configure_outside(emit) end
end

---@param path? string
---@param source? string
---@param name? string
---@param emit fun(json: string)
---@return integer? memory_limit
---@return integer? instruction_limit
function host.start(path, source, name, emit)
  if not (path or source) then error("a script is needed", 0) end
  name = path or name or "script"
  local chunk =
    files.compile(source or files.read(name), name, layer.sandbox and require("kflua.host.sandbox")() or nil)
  local folder = path and files.folder_of(path) or "."
  local beside = ("%s/?.lua;%s/?/init.lua;"):format(folder, folder)
  if path and not package.path:find(beside, 1, true) then package.path = beside .. package.path end
  local chosen, given = settings.load(layer), tables.merge(params)
  local run = require("kflua.engine.run").new {
    script = name:match("[^/]*$"),
    folder = folder,
    configure = function() return chosen, given end,
    on_event = function(event) emit(encode(event)) end,
    show = manifest_emitter(emit),
    sink = message_emitter(emit, chosen),
  }
  local started = {}
  started.task = core.spawn("scope", function()
    started.status, started.message = outcome(run:execute(chunk))
  end)
  latest = started
  return limits["memory-limit"], limits["instruction-limit"]
end

---@param seconds number How long to wait for the run to end.
---@return integer? status
---@return string? message
function host.outcome(seconds)
  if not latest.task:join(seconds) then return nil end
  if latest.status then return latest.status, latest.message end
  return outcome(latest.task:outcome())
end

--- One of the calls that need no script.
---@param name string
---@param ... string?
---@return integer status
---@return string? message
---@return string? reply
function host.call(name, ...) return require("kflua.host.calls")[name](...) end

return host
