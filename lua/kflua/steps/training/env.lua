--- The variables by which the processes of a training job find each other. This is pure.
local core = require "kflua.core"

local env = {}

---@class kflua.PyTorchNode
---@field master? { host: string, port: integer } An elastic job may have none.
---@field rank integer|string
---@field nodes integer
---@field processes? string For each node: a number, "auto", "cpu" or "gpu".
---@field is_elastic? boolean Its policy gives the number of nodes.

--- What torch.distributed reads, and torchrun under names that begin with PET_.
---@param node kflua.PyTorchNode
---@return { name: string, value: string }[]
function env.pytorch(node)
  local list = {}
  local function add(name, value) table.insert(list, { name = name, value = tostring(value) }) end
  if node.master then
    add("MASTER_PORT", node.master.port)
    add("PET_MASTER_PORT", node.master.port)
    add("MASTER_ADDR", node.master.host)
    add("PET_MASTER_ADDR", node.master.host)
    add("WORLD_SIZE", node.nodes * (tonumber(node.processes) or 1))
    add("RANK", node.rank)
    add("PET_NODE_RANK", node.rank)
  end
  if node.processes then add("PET_NPROC_PER_NODE", node.processes) end
  if not node.is_elastic then add("PET_NNODES", node.nodes) end
  return list
end

--- The value of TF_CONFIG.
---@param cluster table<string, string[]> Each role's addresses.
---@param role string
---@param index integer|string
---@return string
function env.tf_config(cluster, role, index)
  local config = '{"cluster":%s,"task":{"type":"%s","index":%s},"environment":"cloud"}'
  return config:format(core.json.encode(cluster, { sorted = true }), role, index)
end

return env
