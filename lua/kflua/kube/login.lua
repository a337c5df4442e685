--- The credential of a kubeconfig's user, kept fresh.
local Semaphore = require "kflua.task.semaphore"
local core = require "kflua.core"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.Credential
---@field authorization? string
---@field certificate? string
---@field key? string
---@field expires? number By the wall clock.

---@class kflua.Login
---@field impersonation string[] Header lines.
---@field private config kflua.ClusterConfig
---@field private current? kflua.Credential
---@field private stale boolean
---@field private uses_plugin boolean
---@field private turn kflua.Semaphore
local Login = {}
Login.__index = Login

local REREAD_SECONDS = 50

---@param user kflua.ConfigEntry
---@return string[]
local function impersonation(user)
  local lines = {}
  local function add(name, values)
    for _, value in ipairs(values or {}) do
      lines[#lines + 1] = ("Impersonate-%s: %s"):format(name, value)
    end
  end
  add("Uid", { user:text("as-uid") })
  add("Group", tables.dig(user.fields, "as-groups"))
  for key, values in tables.sorted(tables.dig(user.fields, "as-user-extra")) do
    add("Extra-" .. key:gsub("[^%w._-]", function(c) return ("%%%02X"):format(c:byte()) end), values)
  end
  if #lines > 0 and not user:text("as") then user:refuse("as-uid, as-groups and as-user-extra need `as`") end
  add("User", { user:text("as") })
  return lines
end

---@param config kflua.ClusterConfig
---@return kflua.Login
function Login.new(config)
  local user = config.user
  if tables.dig(user.fields, "auth-provider") then
    user:refuse("auth-provider is not supported; use an exec plugin, such as kubelogin or gke-gcloud-auth-plugin")
  end
  local has_token = user:text("token") or user:text("tokenFile")
  if has_token and user:text("username") then user:refuse("a token and a username cannot both be given") end
  local certificate, key = user:pem("client-certificate"), user:pem("client-key")
  if (certificate == nil) ~= (key == nil) then user:refuse("a client certificate and its key go together") end
  local has_plugin = tables.dig(user.fields, "exec") ~= nil
  if has_plugin then require("kflua.kube.plugin").check(user) end
  return setmetatable({
    config = config,
    impersonation = impersonation(user),
    uses_plugin = has_plugin and not (has_token or certificate or user:text("username")),
    stale = true,
    turn = Semaphore.new(1),
  }, Login)
end

--- Files rotate, and a read that fails keeps what the last one gave.
---@private
---@return kflua.Credential
function Login:read()
  local user, old = self.config.user, self.current or {}
  local credential = { expires = core.time.now() + REREAD_SECONDS }
  local path, token = user:path("tokenFile"), user:text("token")
  if path then
    local ok, text = pcall(core.fs.read, path)
    local fresh = ok and text and text:match("^%s*(%S.-)%s*$")
    if not (fresh or old.authorization or token) then user:refuse("cannot read a token from " .. path) end
    token = fresh or not old.authorization and token or nil
  end
  local basic = user:text("username")
    and core.base64_encode(user:text("username") .. ":" .. (user:text("password") or ""))
  credential.authorization = token and "Bearer " .. token or basic and "Basic " .. basic or old.authorization
  local ok = pcall(function()
    credential.certificate, credential.key = user:pem("client-certificate"), user:pem("client-key")
  end)
  if not ok then
    credential.certificate, credential.key = old.certificate, old.key
  end
  return credential
end

--- A plugin may need the network that is down. So the old credential serves until the server refuses it.
---@private
---@return kflua.Credential
function Login:run_plugin()
  local ok, result = tasks.try(require("kflua.kube.plugin").run, self.config)
  if ok then return result end
  if self.stale then error(result, 0) end
  return tables.merge(self.current, { expires = core.time.now() + REREAD_SECONDS })
end

---@return kflua.Credential
function Login:credential()
  local seen = self.current
  if seen and not self.stale and core.time.now() < (seen.expires or math.huge) then return seen end
  -- As in client-go, nothing secret goes out in the clear.
  if not self.config.server:find("^https") then
    self.current, self.stale = {}, false
  end
  local _ <close> = self.turn:take(1)
  if self.current == seen then
    self.current = self.uses_plugin and self:run_plugin() or self:read()
    self.stale = false
  end
  return self.current
end

--- Notes a 401.
---@param credential kflua.Credential
---@return boolean changed Whether there is another credential to try.
function Login:refused(credential)
  if self.current == credential then self.stale = true end
  local fresh = self:credential()
  return fresh.authorization ~= credential.authorization or fresh.certificate ~= credential.certificate
end

return Login
