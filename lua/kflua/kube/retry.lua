--- Whether a failed request is tried again, and when. It reads no clock.
local retry = {}

local STARTUP_PATIENCE = 3
local RBAC_LOADING = 10 -- seconds after trouble in which a 403 may come from a server that is starting
-- Seconds after trouble in which a 401 may pass: a server that is starting may not know its tokens' issuer yet, and a
-- kubelet takes over a minute to renew a token that expired meanwhile.
local CREDENTIAL_RENEWAL = 120
local MAX_SERVER_ERRORS = 8

---@class kflua.RetryState
---@field failures integer Of this request, with this one.
---@field elapsed number Since this request was first tried.
---@field since_trouble number Since a connection last failed.
---@field contacted boolean Whether the server has ever answered.
---@field authenticated boolean Whether it has ever granted a request.
---@field patience number The longest outage to ride out.

--- Whether the server is away, as opposed to saying no. A proxy's own 5xx has no Status in it.
---@param err kflua.Error
---@return boolean
function retry.is_outage(err)
  if err.status then return err.status >= 502 and err.status <= 504 and not err.from_server end
  return err.kind == "Unavailable" or err.kind == "Timeout"
end

---@param err kflua.Error
---@param state kflua.RetryState
---@return number? seconds Nil to give up.
function retry.delay(err, state)
  local backoff, status = math.min(0.1 * 2 ^ (state.failures - 1), 4), err.status or 0
  if state.elapsed >= state.patience then return nil end
  if retry.is_outage(err) then return (state.contacted or state.elapsed < STARTUP_PATIENCE) and backoff or nil end
  if status == 429 then return err.retry_after or backoff end
  if status == 401 and state.authenticated and state.since_trouble < CREDENTIAL_RENEWAL then return backoff end
  if status == 403 then
    return state.since_trouble < RBAC_LOADING and err.message:find(" cannot ") and backoff or nil
  end
  -- A schema error in an apply, and an object that is too large, are 500 too.
  local is_storage = err.message:find("etcdserver: ") and not err.message:find("too large")
  if status >= 500 and (status > 501 or err.retry_after or is_storage or err.kind == "ServerTimeout") then
    return state.failures < MAX_SERVER_ERRORS and (err.retry_after or backoff) or nil
  end
end

return retry
