--- The flags that change what happens. A command that would not act on one refuses it.
local Scripts = require "kflua.session.scripts"
local core = require "kflua.core"
local files = require "kflua.base.files"
local settings = require "kflua.session.settings"
local tables = require "kflua.base.tables"

local modes = {}

-- A command is a run, so these hold for whatever steps it starts and objects it writes.
local OF_EVERY_RUN = tables.set "dry-run resume run-id"

--- A user's script that has no `acts_on` acts on the flags of every run, and on the settings that its source reads.
---@param script kflua.Script
---@param name string
---@return boolean
local function acts_on(script, name)
  local declared = Scripts.load("commands", script).acts_on
  if declared then return tables.set(table.concat(declared, " "))[name] or false end
  if not script.users then return false end
  return OF_EVERY_RUN[name] or files.read(script.path):find("setting[%s(]*[\"']" .. name .. "[\"']") ~= nil
end

---@param script kflua.Script
---@param ... table The layers of flags.
function modes.check(script, ...)
  local given = tables.merge(...)
  for _, setting in ipairs(settings.all) do
    if setting.once and given[setting.name:gsub("-", "_")] and not acts_on(script, setting.name) then
      error(core.error("Usage", ("`kflua %s` does not act on --%s"):format(script.name, setting.name)))
    end
  end
end

return modes
