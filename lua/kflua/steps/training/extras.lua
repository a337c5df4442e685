--- RDMA and TensorBoard, for steps and for Arena's command line alike.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local tables = require "kflua.base.tables"

local extras = {}

local TENSORBOARD_IMAGE = "tensorflow/tensorflow:2.20.0"
local TENSORBOARD_PORT = 6006

---@param container table It is changed.
function extras.add_rdma(container)
  local device = { ["rdma/hca"] = "1" }
  container.resources = core.patch.merge(container.resources, { requests = device, limits = device })
  container.securityContext = core.patch.merge(container.securityContext, { capabilities = { add = { "IPC_LOCK" } } })
end

---@class kflua.Board
---@field metadata table
---@field logdir string
---@field image? string
---@field mounts? table[]
---@field spec table The rest of its pod's spec.

---@param board kflua.Board
---@return table[] manifests A Deployment and its Service.
function extras.tensorboard(board)
  local labels = { [KEYS.tensorboard] = board.metadata.name }
  local container = {
    name = "tensorboard",
    image = board.image or TENSORBOARD_IMAGE,
    command = { "tensorboard", "--logdir", require("kflua.engine.command").literal(board.logdir), "--host", "0.0.0.0" },
    ports = { { containerPort = TENSORBOARD_PORT } },
    volumeMounts = tables.unless_empty(board.mounts),
  }
  local template = { metadata = { labels = labels }, spec = tables.merge(board.spec, { containers = { container } }) }
  return {
    {
      apiVersion = "apps/v1",
      kind = "Deployment",
      metadata = board.metadata,
      spec = { replicas = 1, selector = { matchLabels = labels }, template = template },
    },
    {
      apiVersion = "v1",
      kind = "Service",
      metadata = board.metadata,
      spec = { type = "NodePort", selector = labels, ports = { { name = "tensorboard", port = TENSORBOARD_PORT } } },
    },
  }
end

--- The claims that a pod's first container mounts.
---@param spec table
---@return table[]? volumes
---@return table[] mounts
function extras.claims_of(spec)
  local volumes = tables.filter(spec.volumes, function(volume) return volume.persistentVolumeClaim end)
  local mounts = tables.filter(
    spec.containers[1].volumeMounts,
    function(mount) return tables.named(volumes, mount.name) end
  )
  return tables.unless_empty(volumes), mounts
end

return extras
