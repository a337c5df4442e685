--- Assertions that luassert lacks.
local assert = require "luassert"

local expect = {}

function expect.contains(text, part)
  assert(tostring(text):find(part, 1, true), ("expected %q in:\n%s"):format(part, tostring(text)))
end

function expect.lacks(text, part)
  assert(not tostring(text):find(part, 1, true), ("did not expect %q in:\n%s"):format(part, tostring(text)))
end

--- Calls `fn`, which must raise an error of that kind, with `part` in its message. Returns the error.
function expect.raises(kind, part, fn, ...)
  local ok, err = pcall(fn, ...)
  assert(not ok, ("expected a %s error, but nothing was raised"):format(kind))
  assert(
    type(err) == "table" and err.kind == kind,
    ("expected a %s error, got %s: %s"):format(kind, type(err) == "table" and err.kind, err)
  )
  expect.contains(err.message, part)
  return err
end

--- A command must have ended with that status, and with `part` on its standard error.
function expect.exit(result, status, part)
  assert(result.status == status, ("expected exit status %d, got %s:\n%s"):format(status, result.status, result.stderr))
  expect.contains(result.stderr, part or "")
  return result
end

return expect
