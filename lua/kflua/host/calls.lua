--- The functions of kflua.h that need no script. Each takes text, and gives a status, a message and a reply.
local Session = require "kflua.session"
local check = require "kflua.base.check"
local core = require "kflua.core"
local outcome = require "kflua.host.outcome"
local tables = require "kflua.base.tables"

local calls = {}

---@param what string
---@param text? string
---@return any
local function decode(what, text)
  if not text then core.misuse(what .. " cannot be NULL") end
  local ok, value = pcall(core.json.decode, text)
  if ok then return value end
  error(core.is_error(value) and core.error("Invalid", ("%s: %s"):format(what, value.message)) or value, 0)
end

---@param err any
---@return integer status
---@return string? message
---@return string reply A Status, as the API server has it.
local function failure(err)
  local status, message = outcome(false, err)
  local known = core.is_error(err) and err or { kind = "Failed" }
  local reply = {
    apiVersion = "v1",
    kind = "Status",
    status = "Failure",
    reason = known.kind,
    code = known.status,
    details = known.details,
    message = core.valid_utf8(message or ""),
  }
  return status, message, core.json.encode(reply)
end

--- Runs `fn` as a task, which is what kflua_cancel reaches.
---@param fn fun(client: kflua.Client): any
---@return integer status
---@return string? message
---@return string reply
local function with_client(fn)
  local task = core.spawn("child", function() return fn(Session.current():client()) end)
  task:join()
  local ok, reply = task:outcome()
  if not ok then return failure(reply) end
  return 0, nil, reply
end

---@param method? string
---@param path? string
---@param body? string
function calls.request(method, path, body)
  return with_client(function(client)
    if not method or not path then core.misuse("kflua_request needs a method and a path") end
    local reply = client:request { method = method, path = path, body = body ~= "" and body or nil }
    if type(reply) == "string" then return reply end
    -- What stands for the reply to a write that a dry run held back raises when it is looked into.
    if type(reply) == "table" and not pcall(pairs, reply) then return "null" end
    return core.json.encode(reply)
  end)
end

---@param fields any By JSON Pointer. Null stands for one that is absent.
---@return fun(object: table): boolean
local function test_of(fields)
  check.argument("kflua_wait: fields", fields, check.map(check.any))
  if not next(fields) then core.misuse("kflua_wait: fields is empty") end
  for pointer in pairs(fields) do
    if not pointer:find("^/") then core.misuse(("kflua_wait: fields: '%s' is no JSON Pointer"):format(pointer)) end
  end
  return function(object)
    for pointer, wanted in pairs(fields) do
      local value = core.patch.get(object, pointer)
      if value == nil then value = core.null end
      if not core.equal(value, wanted) then return false end
    end
    return true
  end
end

---@param kind? string
---@param name? string
---@param options_text? string
function calls.wait(kind, name, options_text)
  return with_client(function(client)
    local options = check.argument("kflua_wait: the options", decode("the options", options_text), check.table)
    if options.fields ~= nil then options = tables.merge(options, { test = test_of(options.fields) }) end
    options.fields = nil
    return core.json.encode(client:wait(kind --[[@as string]], name, options) or core.null)
  end)
end

function calls.refuse() return failure(core.error("Usage", "a run, a request or a wait is already under way")) end

---@param fn fun(): any
---@return integer status
---@return string? message
---@return string? reply
local function compute(fn)
  local ok, result = pcall(function() return core.json.encode(fn()) end)
  if ok then return 0, nil, result end
  return outcome(false, result)
end

---@param document? string
---@param patch_text? string
function calls.json_patch(document, patch_text)
  return compute(function()
    local value, patch = decode("the document", document), decode("the patch", patch_text)
    if core.shape(patch) == "list" then return core.patch.apply(value, patch) end
    return core.patch.merge(value, patch)
  end)
end

---@param from? string
---@param to? string
function calls.json_diff(from, to)
  return compute(
    function() return core.patch.diff(decode("the first document", from), decode("the second document", to)) end
  )
end

return calls
