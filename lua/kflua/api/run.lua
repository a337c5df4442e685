--- kf.run: a run from plain Lua or a spec.
local Run = require "kflua.engine.run"
local Session = require "kflua.session"
local check = require "kflua.base.check"
local context = require "kflua.task.context"
local core = require "kflua.core"
local files = require "kflua.base.files"
local format = require "kflua.base.format"
local settings = require "kflua.session.settings"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local OWN = { params = check.map(check.data), progress = check.boolean, script = check.text }

--- Takes the command line's options, and `params`, `progress` (to show it as the command does) and `script`
--- (the path that `files` are relative to, and that `resume` goes by; by default the caller's).
---@param options? table
---@param fn? function
---@param ... any
---@return any ...
---@overload fun(fn: function): ...
local function standalone(options, fn, ...)
  if type(options) == "function" then
    if fn == nil and select("#", ...) == 0 then return standalone(nil, options) end
    return standalone(nil, options, fn, ...)
  end
  local own, layer = {}, {}
  for name, value in pairs(check.argument("kf.run: the options", options or {}, check.table)) do
    local problem = not OWN[name] and settings.put(layer, name, value)
    if problem then core.misuse("kf.run: " .. problem) end
    if OWN[name] and value ~= core.null then own[name] = value end
  end
  for _, name in ipairs { "remote", "schedule", "include", "driver_pod" } do
    if layer[name] then core.misuse(("kf.run: %s is for the kflua command alone"):format(name)) end
  end
  own = check.options("kf.run", own, OWN)
  check.argument("kf.run: the function", fn, check.callable)

  local outer, chosen = context.get().run, settings.load(layer)
  if outer then -- a run within a run is no way round its policies, nor out of a dry run
    local inherited = outer:session().settings
    chosen.policy, chosen.dry_run =
      tables.append(tables.append({}, inherited.policy), layer.policy), inherited.dry_run or chosen.dry_run
    chosen.policies, chosen.offline =
      tables.append(tables.append({}, inherited.policies), layer.policies), inherited.offline
  end
  local display = own.progress and require("kflua.api.ui").new() or outer and outer.options.display
  if own.progress then display:configure(chosen) end
  local script = own.script or (core.caller() or "script"):gsub(":%d+$", "")
  local run = Run.new {
    script = script:match("[^/]*$"),
    folder = files.folder_of(script),
    configure = function() return chosen, own.params or {} end,
    sink = display and function(message) display:message(message) end or Session.quiet_sink,
    display = display,
    show = function(manifest) io.stdout:write(format.manifests({ manifest }, chosen.output)) end,
  }
  local _ <close> = tables.closer(function()
    if own.progress then display:close() end
  end)
  return tasks.unwrap(run:execute(fn --[[@as function]], ...))
end

return standalone
