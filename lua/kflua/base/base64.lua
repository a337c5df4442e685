--- Base64 as Kubernetes has it in Secrets: the standard alphabet, with padding.
local check = require "kflua.base.check"
local core = require "kflua.core"

---@class kflua.base64
local base64 = {}

local is_string = check.rule("text", function(value) return type(value) == "string" end)

---@param bytes string
---@return string
function base64.encode(bytes) return core.base64_encode(check.argument("base64.encode", bytes, is_string)) end

--- White space is passed over. The error does not quote the text, which is often a secret.
---@param text string
---@return string
function base64.decode(text)
  check.argument("base64.decode", text, is_string)
  -- OpenSSL takes a "-" for the end of the text, and would drop what follows.
  local bytes = not text:find("-", 1, true) and core.base64_decode(text)
  if not bytes then error(core.error("Invalid", "base64.decode: the text is not base64")) end
  return bytes
end

return base64
