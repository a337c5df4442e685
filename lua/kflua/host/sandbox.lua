--- Globals for a script that is to keep away from files and processes. It guards against mistakes, not attacks.
local tables = require "kflua.base.tables"

local WITHHELD = tables.set "io debug package dofile loadfile require load os collectgarbage _G"
local WITHHELD_OF_KFLUA = tables.set "http run manifests runs jobs controller cleanup training katib"

---@return table
return function()
  local env = {}
  for name, value in pairs(_G) do
    if not WITHHELD[name] then
      env[name] = type(value) == "table" and not getmetatable(value) and tables.merge(value) or value
    end
  end
  local kf = setmetatable({}, {
    __index = function(_, name)
      if not WITHHELD_OF_KFLUA[name] then return require("kflua")[name] end
    end,
  })
  env._G, env.os = env, { clock = os.clock, date = os.date, difftime = os.difftime, time = os.time }
  function env.load(chunk, name, _, own) return load(chunk, name, "t", own or env) end
  function env.require(name)
    if name == "kflua" then return kf end
    if name:find("^kflua%.") or not package.preload[name] then
      error(("the sandbox has no module '%s'"):format(name), 2)
    end
    return (require(name)) -- the host has put it there
  end
  return env
end
