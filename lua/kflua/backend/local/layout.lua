--- Where a local pod keeps its files. Each container's lie beside the pod's scratch folder, as FOLDER.NAME.KIND.
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local layout = {}

---@alias kflua.ContainerFile
---| "log"
---| "message" # The termination message.
---| "status" # What the supervisor reported.

--- A pod's containers, with the init containers first.
---@param spec table
---@return table[]
function layout.containers(spec) return tables.append(tables.append({}, spec.initContainers), spec.containers) end

---@param folder string The pod's.
---@param container string Its name.
---@param kind kflua.ContainerFile
---@return string
function layout.file(folder, container, kind) return ("%s.%s.%s"):format(folder, container, kind) end

--- Removes a pod's folder, and the files of its containers.
---@param folder string
---@param spec table
function layout.remove(folder, spec)
  for _, container in ipairs(layout.containers(spec)) do
    for _, kind in ipairs { "log", "message", "status" } do
      core.fs.remove(layout.file(folder, container.name, kind))
    end
  end
  core.fs.remove(folder)
end

return layout
