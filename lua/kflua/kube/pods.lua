--- Finds the pod specs in an object of any kind, and how many of each can run at once.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local pods = {}

---@class kflua.PodUse
---@field spec table
---@field replicas integer
---@field field string Where the spec is, as in "spec.template.spec".
---@field template table What holds the spec and the pod's metadata.

---@param value table
---@return number
local function copies(value)
  local parallelism = tonumber(value.parallelism or value.parallelTrialCount)
  return (tonumber(value.replicas) or 1)
    * math.min(parallelism or 1, parallelism and tonumber(value.completions) or math.huge)
end

---@param found kflua.PodUse[]
---@param value table
---@param field string
---@param replicas number
local function search(found, value, field, replicas)
  if type(tables.dig(value, "spec", "containers")) == "table" then
    found[#found + 1] = { spec = value.spec, replicas = replicas, field = field .. "spec", template = value }
  elseif core.shape(value) == "list" then
    for i, element in ipairs(value) do
      if type(element) == "table" then search(found, element, ("%s[%d]."):format(field:sub(1, -2), i - 1), replicas) end
    end
  else
    for key, child in tables.sorted(value) do
      if type(child) == "table" and key ~= "status" and key ~= "metadata" then
        search(found, child, field .. key .. ".", replicas * copies(value))
      end
    end
  end
end

---@param spec table
---@return integer
function pods.gpus(spec)
  local count = 0
  for _, container in ipairs(spec.containers) do
    count = count + core.quantity(tables.dig(container, "resources", "limits", "nvidia.com/gpu") or 0)
  end
  return math.floor(count)
end

---@param object table
---@return kflua.PodUse[]
function pods.find(object)
  local found, trainer = {}, object.kind == "TrainJob" and tables.dig(object, "spec", "trainer")
  -- An array's item stands for as many as may run beside it.
  search(found, object, "", math.max(tonumber(tables.dig(object, "metadata", "annotations", KEYS.parallelism)) or 1, 1))
  if trainer then -- its pods are in a runtime elsewhere; this much of them is here
    local spec = { containers = { { name = "node", image = trainer.image, resources = trainer.resourcesPerNode } } }
    found[#found + 1] = { spec = spec, replicas = trainer.numNodes or 1, field = "spec.trainer", template = {} }
  end
  return found
end

return pods
