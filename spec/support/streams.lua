--- Pods and folders for the specs of streams.
local cluster = require "spec.support.cluster"
local core = require "kflua.core"

local streams = {}

--- Starts a pod of busybox that idles, and gives its name.
function streams.pod(client, container)
  local name = "p-" .. core.random_hex(4)
  local main = { name = "main", image = cluster.BUSYBOX, command = { "sleep", "3600" } }
  if not client.is_local then main.workingDir = "/work" end
  local spec =
    { containers = { core.merge(main, container) }, terminationGracePeriodSeconds = 0, restartPolicy = "Never" }
  client:create { apiVersion = "v1", kind = "Pod", metadata = { name = name }, spec = spec }
  client:wait("pod", name, { condition = "Ready", timeout = 120 })
  return name
end

function streams.noise(size, seed)
  local words, state = {}, seed
  for i = 1, size // 8 + 1 do
    state = state * 6364136223846793005 + 1442695040888963407
    words[i] = ("i8"):pack(state)
  end
  return table.concat(words):sub(1, size)
end

--- Runs a script in a sandbox, and gives what it prints.
function streams.sh(box, script, ...)
  local result = box:spawn({ "sh", "-ec", script, "sh", ... }):wait()
  assert(result.status == 0, result.stderr)
  return result.stdout
end

local DESCRIBE = [[
  cd "$1"; export LC_ALL=C
  find . -type d -printf '%p folder %m\0' -o -type l -printf '%p -> %l\0' -o -printf '%p %m %n %Ts\0' | sort -z
  find . -type f -exec sha256sum {} + | sort
]]

--- All that a copy must keep of a folder, as GNU find sees it.
function streams.describe(box, folder) return streams.sh(box, DESCRIBE, folder) end

--- Counts this process's descriptors and threads.
function streams.held() return { #core.fs.list("/proc/self/fd"), #core.fs.list("/proc/self/task") } end

return streams
