--- Runs a kubeconfig's exec plugin. What it prints is secret, so no error quotes it.
local core = require "kflua.core"
local files = require "kflua.base.files"
local tables = require "kflua.base.tables"

local plugin = {}

local GROUP = "client.authentication.k8s.io"
local MAX_OUTPUT = 1 << 20
local MODES = tables.set "Never IfAvailable Always"

---@param user kflua.ConfigEntry
function plugin.check(user)
  local exec = user.fields.exec
  if type(tables.dig(exec, "command")) ~= "string" then user:refuse("exec needs a command") end
  if exec.apiVersion ~= GROUP .. "/v1" and exec.apiVersion ~= GROUP .. "/v1beta1" then
    user:refuse(("exec.apiVersion must be %s/v1 or /v1beta1"):format(GROUP))
  end
  local mode = tables.dig(exec, "interactiveMode") or exec.apiVersion:find("beta") and "IfAvailable"
  if not MODES[mode] then user:refuse("exec.interactiveMode must be Never, IfAvailable or Always") end
end

---@param config kflua.ClusterConfig
---@return table
local function cluster_info(config)
  local cluster = config.cluster
  local ca = cluster:pem("certificate-authority")
  return {
    server = config.server,
    ["certificate-authority-data"] = ca and core.base64_encode(ca),
    ["tls-server-name"] = cluster:text("tls-server-name"),
    ["proxy-url"] = cluster:text("proxy-url"),
    ["insecure-skip-tls-verify"] = cluster.fields["insecure-skip-tls-verify"],
    ["disable-compression"] = cluster.fields["disable-compression"],
    config = tables.dig(tables.named(cluster.fields.extensions, GROUP .. "/exec"), "extension"),
  }
end

---@param config kflua.ClusterConfig
---@return kflua.Credential
function plugin.run(config)
  local exec = config.user.fields.exec
  local function fail(problem)
    error(core.error("Unauthorized", ("%s: the login plugin %s %s"):format(config.user.label, exec.command, problem)))
  end
  local interactive = exec.interactiveMode ~= "Never" and core.system.terminal(0) ~= nil
  if exec.interactiveMode == "Always" and not interactive then fail("needs a terminal") end

  local command = tables.map(tables.dig(exec, "args"), function(argument) return tostring(argument) end)
  table.insert(command, 1, exec.command:find("/") and files.resolve(config.user.folder, exec.command) or exec.command)
  local environment = tables.map(
    tables.dig(exec, "env"),
    function(pair) return ("%s=%s"):format(pair.name, pair.value) end
  )
  local spec = { interactive = interactive, cluster = exec.provideClusterInfo == true and cluster_info(config) or nil }
  local info = core.json.encode { apiVersion = exec.apiVersion, kind = "ExecCredential", spec = spec }
  environment[#environment + 1] = "KUBERNETES_EXEC_INFO=" .. info

  local started, child, socket = pcall(core.process.start, command, environment, interactive)
  if not started then
    local hint = tables.dig(exec, "installHint")
    fail(
      (core.is_error(child, "NotFound") and "is not installed" or "failed: " .. tostring(child))
        .. (hint and "\n" .. hint or "")
    )
  end
  local process <close>, output = child, ""
  for piece in socket.read, socket do
    output = output .. piece
    if #output > MAX_OUTPUT then fail("printed more than 1 MiB") end
  end
  local exit_code = process:reap()
  if exit_code and exit_code ~= 0 then fail("exited with status " .. exit_code) end

  local ok, reply = pcall(core.yaml.decode, output)
  if not ok then
    ok, reply = pcall(core.json.decode, output)
  end
  if not ok or tables.dig(reply, "apiVersion") ~= exec.apiVersion then
    fail("printed no ExecCredential of " .. exec.apiVersion)
  end
  local function field(name)
    local value = tables.dig(reply, "status", name)
    return type(value) == "string" and value ~= "" and value or nil
  end
  local token, certificate, key = field("token"), field("clientCertificateData"), field("clientKeyData")
  if not certificate ~= not key or not (token or key) then
    fail("gave neither a token nor a certificate with its key")
  end
  local expires = field("expirationTimestamp")
  return {
    authorization = token and "Bearer " .. token,
    certificate = certificate,
    key = key,
    expires = expires and core.time.parse(expires),
  }
end

return plugin
