--- Requests to one API server: logged in, paced, and tried again through outages.
local Login = require "kflua.kube.login"
local Semaphore = require "kflua.task.semaphore"
local core = require "kflua.core"
local format = require "kflua.base.format"
local retry = require "kflua.kube.retry"
local status = require "kflua.kube.status"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local POOL = 16
local FIRST_CONTACT_SECONDS = 11
local MAX_REFRESHES = 3
local MAX_WARNINGS = 1000

--- One request, as HTTP.
---@class kflua.Call
---@field method string
---@field path string
---@field accept? string
---@field content_type? string
---@field body? string
---@field stream_seconds? number Makes it a stream; 0 is for ever.
---@field is_lasting? boolean It keeps its connection for long, so it has one outside the pool.
---@field once? boolean It must not be repeated if it may have arrived.
---@field urgent? boolean It skips the queue.
---@field guard? fun() Called before each try.
---@field uncertain? boolean Set if a try may have arrived though its answer did not.

---@class kflua.Transport
---@field address string
---@field private config kflua.ClusterConfig
---@field private settings kflua.Settings
---@field private log kflua.Log
---@field private login kflua.Login
---@field private tls kflua.core.HttpSettings
---@field private base string
---@field private headers string[]
---@field private session? kflua.core.HttpSession
---@field private certificate? string
---@field private pool kflua.Semaphore
---@field private next_turn number
---@field private troubled_at number
---@field private outage? { since: number, told?: boolean }
---@field private contacted? boolean
---@field private authenticated? boolean
---@field private warned table<string|integer, any>
local Transport = {}
Transport.__index = Transport

---@param config kflua.ClusterConfig
---@param settings kflua.Settings
---@param log kflua.Log
---@return kflua.Transport
function Transport.new(config, settings, log)
  local cluster, login = config.cluster, Login.new(config)
  local scheme, authority, prefix = config.server:match("^(%a+://)([^/]*)(.*)$")
  authority = authority:gsub(".*@", "")
  local self = setmetatable({
    address = scheme .. authority .. prefix,
    base = scheme .. authority .. prefix,
    config = config,
    settings = settings,
    log = log,
    login = login,
    headers = login.impersonation,
    pool = Semaphore.new(POOL),
    next_turn = 0,
    troubled_at = -math.huge,
    warned = {},
    tls = {
      ca = cluster:pem("certificate-authority"),
      insecure = cluster.fields["insecure-skip-tls-verify"] == true,
      compress = cluster.fields["disable-compression"] ~= true,
      proxy = cluster:text("proxy-url"),
    },
  }, Transport)
  if self.tls.ca and self.tls.insecure then
    cluster:refuse("a certificate authority rules out insecure-skip-tls-verify")
  end
  local host, port = authority:match("^(.-):?(%d*)$")
  if not authority:find(":%d+$") then
    host, port = authority, "443"
  end
  -- As in Go, the proxy variables never apply to this machine.
  if not self.tls.proxy and (host == "localhost" or host == "[::1]" or host:find("^127%.[%d.]+$")) then
    self.tls.proxy = ""
  end
  local name = scheme == "https://" and cluster:text("tls-server-name")
  if name then
    self.base, self.tls.connect_to = ("https://%s:%s%s"):format(name, port, prefix), ("::%s:%s"):format(host, port)
    self.headers = tables.append({ "Host: " .. authority }, self.headers)
  end
  return self
end

function Transport:close()
  if self.session then self.session:close() end
  self.session = nil
end

--- Notes a broken connection.
function Transport:troubled() self.troubled_at = core.now() end

--- Keeps to the request rate, with a burst of one second's worth.
---@private
function Transport:pace()
  local now = core.now()
  self.next_turn = math.max(self.next_turn, now - 1) + 1 / self.settings.request_rate
  if self.next_turn > now then core.sleep(self.next_turn - now) end
end

---@private
---@param transfer kflua.core.Transfer
function Transport:show_warnings(transfer)
  for _, line in ipairs(transfer:headers("Warning") or {}) do
    local text = (line:match('"(.*)"') or line):gsub("\\(.)", "%1")
    if not self.warned[text] and #self.warned < MAX_WARNINGS then
      self.warned[text], self.warned[#self.warned + 1] = true, text
      self.log:write("warn", text)
    end
  end
end

---@param transfer kflua.core.Transfer
---@param code integer
---@return kflua.Error
local function refusal(transfer, code)
  local text = ""
  for piece in transfer.read, transfer do
    text = text .. piece
    if #text > 4 << 20 then break end
  end
  local ok, body = pcall(core.json.decode, text)
  local err = status.error(code, ok and body or text)
  local seconds = tonumber((transfer:headers("Retry-After") or { "" })[1]:match("%d+"))
  err.retry_after, err.sent = seconds and math.min(seconds, 60), code >= 500
  return err
end

---@private
---@param call kflua.Call
---@param credential kflua.Credential
---@return kflua.core.Transfer? transfer
---@return kflua.Error err
function Transport:exchange(call, credential)
  if self.certificate ~= credential.certificate then self:close() end
  self.certificate = credential.certificate
  self.session = self.session
    or core.http_session(tables.merge(self.tls, { certificate = credential.certificate, key = credential.key }))

  local session = self.session --[[@as kflua.core.HttpSession]]
  local headers = tables.append({ "Accept: " .. (call.accept or "application/json") }, self.headers)
  headers[#headers + 1] = call.content_type and "Content-Type: " .. call.content_type
  headers[#headers + 1] = credential.authorization and "Authorization: " .. credential.authorization
  local seconds = call.stream_seconds or self.settings.request_timeout
  if not (self.contacted or call.stream_seconds) then seconds = math.min(seconds, FIRST_CONTACT_SECONDS) end
  local transfer, kept =
    session:start(call.method, self.base .. call.path, headers, call.body, seconds, call.stream_seconds ~= nil), false
  local _ <close> = tables.closer(function() return kept or transfer:close() end)

  local code, err = transfer:status()
  if self.settings.verbose then
    self.log:write("debug", ("%s %s: %s"):format(call.method, call.path, code or err.message))
  end
  if code then
    self:show_warnings(transfer)
    kept = code < 300
    if not kept then err = refusal(transfer, code) end
  elseif err.kind == "Timeout" and self.session == session then
    self:close() -- its other connections, the watches among them, are most likely frozen too
  end
  self.contacted = self.contacted or kept or code and not retry.is_outage(err) or not code and transfer:headers() ~= nil
  self.authenticated = self.authenticated or kept
  return kept and transfer or nil, err
end

--- After a 401 the call keeps its place in the queue, where a new credential could expire in its turn.
---@private
---@param call kflua.Call
---@return kflua.core.Transfer? transfer
---@return kflua.Error err
function Transport:try(call)
  if call.guard then call.guard() end
  if not call.urgent then self:pace() end
  local _ <close> = not (call.is_lasting or call.urgent) and self.pool:take(1) or nil
  local refreshes = 0
  while true do
    local credential = self.login:credential()
    local transfer, err = self:exchange(call, credential)
    if transfer or err.status ~= 401 or refreshes == MAX_REFRESHES or not self.login:refused(credential) then
      return transfer, err
    end
    refreshes = refreshes + 1
    if call.guard then call.guard() end
  end
end

---@private
---@param err? kflua.Error
function Transport:track_outage(err)
  local outage = self.outage
  if not err then
    if outage and outage.told then
      self.log:write("info", ("%s is back after %s"):format(self.address, format.duration(core.now() - outage.since)))
    end
    self.outage = nil
    return
  end
  self:troubled()
  self.outage = outage or { since = core.now() }
  if outage and self.contacted and not outage.told and core.now() - outage.since > 1 then
    outage.told = true
    local patience = format.duration(self.settings.outage_timeout)
    self.log:write("warn", ("cannot reach %s (%s); waiting for up to %s"):format(self.address, err.message, patience))
  end
end

--- Names the entry of the kubeconfig that a failure points to.
---@private
---@param err kflua.Error
---@return kflua.Error
function Transport:explain(err)
  local cluster, user = self.config.cluster.label, self.config.user.label
  if err.status == 401 then
    err.message = ("%s did not accept the credential of %s: it is wrong, or has expired"):format(self.address, user)
  elseif err.kind == "TLS" then
    local is_ours = err.message:find("client certificate") or err.message:find("private key")
    err.message = ("cannot connect securely to %s (%s): %s"):format(
      self.address,
      is_ours and user or cluster,
      err.message
    )
  elseif retry.is_outage(err) or not err.status then
    err.kind = err.kind == "Limit" and "Limit" or "Unavailable"
    err.message = ("cannot reach %s (%s): %s"):format(self.address, cluster, err.message)
  end
  return err
end

---@param call kflua.Call
---@return kflua.core.Transfer transfer It has a 2xx status, and the caller closes it.
function Transport:send(call)
  local started, failures = core.now(), 0
  while true do
    local transfer, err = self:try(call)
    local is_outage = not transfer and retry.is_outage(err)
    if is_outage or self.outage then self:track_outage(is_outage and err or nil) end
    if transfer then return transfer end
    failures, call.uncertain = failures + 1, call.uncertain or err.sent
    local delay = not (call.once and err.sent)
      and retry.delay(err, {
        failures = failures,
        elapsed = core.now() - math.min(started, self.outage and self.outage.since or started),
        since_trouble = core.now() - self.troubled_at,
        contacted = self.contacted or false,
        authenticated = self.authenticated or false,
        patience = self.settings.outage_timeout,
      })
    if not delay then error(self:explain(err)) end
    core.sleep(math.max(delay * tasks.jitter(), math.min(delay, err.retry_after or 0)))
  end
end

---@param path string
---@param accept? string
---@return table
function Transport:get(path, accept)
  local transfer <close> = self:send { method = "GET", path = path, accept = accept }
  return transfer:json()
end

return Transport
