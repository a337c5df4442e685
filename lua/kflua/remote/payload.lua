--- What a remote driver takes along: the script with its modules and files, and the settings, policies and scripts.
local Bundle = require "kflua.engine.step.bundle"
local Scripts = require "kflua.session.scripts"
local core = require "kflua.core"
local files = require "kflua.base.files"
local tables = require "kflua.base.tables"

local payload = { CONFIG = ".kflua/config", PATH = ".kflua/path" }

local FORWARDED_SETTINGS = [[image workspace scheduler pod_security run_as_user max_array_size preemptions start_grace
  outage_timeout request_timeout request_rate log_format]]
local MODE = tonumber("644", 8)

--- The paths that a string of a Lua file might stand for: itself, or a module's file.
---@param text string
---@return string[]
local function candidates_for(text)
  if text:find("^[./]*$") then return {} end
  local module = text:gsub("%.", "/")
  return { text, module .. ".lua", module .. "/init.lua" }
end

--- Adds what a Lua file names in its strings: modules, files and folders. Taking the whole folder could take secrets.
---@param folder string
---@param path string
---@param named table<string, true>
local function scan(folder, path, named)
  if named[path] then return end
  named[path] = true
  if not path:find("%.lua$") then return end
  local source = files.read(files.resolve(folder, path))
  if source:find("files%s*=%s*{[^}]*[\"']%./?[\"']") then named["."] = true end
  for _, pattern in ipairs { '"([^"\n]+)"', "'([^'\n]+)'", "%[%[([^\n]-)%]%]" } do
    for text in source:gmatch(pattern) do
      for _, candidate in ipairs(candidates_for(text)) do
        local ok, kind = pcall(core.fs.stat, files.resolve(folder, candidate))
        local is_within = not candidate:find("^/") and not ("/" .. candidate .. "/"):find("/%.%./")
        -- A step may be named like a folder of data, so a folder must stand in a list of files.
        local is_listed = kind == "folder" and source:find("files%s*=%s*{[^}]*" .. text:gsub("%p", "%%%0"))
        if ok and is_within and (kind == "file" or is_listed) then scan(folder, candidate, named) end
      end
    end
  end
end

---@param session kflua.Session
---@param add fun(path: string, content: string)
local function pack_settings(session, add)
  local settings, own = session.settings, { policy = core.list() }
  for key in FORWARDED_SETTINGS:gmatch("%S+") do
    own[key] = settings[key]
  end
  for i, path in ipairs(settings.policy) do
    own.policy[i] = "policy-" .. i
    for _, script in ipairs(require("kflua.session.policy_loader").path(path)) do
      add(("%s/kflua/%s/%s.lua"):format(payload.CONFIG, own.policy[i], script.name), files.read(script.path))
    end
  end
  local documents = tables.map(
    settings.policies,
    function(entry) return { policies = { [entry.name] = entry.settings } } end
  )
  add(payload.CONFIG .. "/kflua/config.yaml", require("kflua.base.format").manifests(tables.append({ own }, documents)))
  add(payload.PATH .. "/.keep", "")
  for _, folder in ipairs { "policies", "kinds", "lifecycle" } do
    for _, script in ipairs(session.scripts:list(folder)) do
      if script.users then add(("%s/%s/%s.lua"):format(payload.PATH, folder, script.name), files.read(script.path)) end
    end
  end
end

---@param run kflua.Run
---@return kflua.Bundle
function payload.pack(run)
  local folder, session, named = run.options.folder, run:session(), {}
  for _, path in ipairs(tables.append({ run.options.script }, session.settings.include)) do
    scan(folder, path, named)
  end
  for _, script in ipairs(Scripts.in_folder(folder)) do
    named[script.name .. ".lua"] = true
  end
  local found = Bundle.read(folder, core.keys(named))
  found["kflua.yaml"] = nil -- what it says is among the settings
  pack_settings(session, function(path, content) found[path] = { path = path, content = content, mode = MODE } end)
  return Bundle.of(found)
end

return payload
