local core = require "kflua.core"
local errors = require "kflua.base.errors"
local phase = require "kflua.base.phase"

describe("ignore_not_found", function()
  it("gives the result of the call", function() assert.equal(2, errors.ignore_not_found(math.max, 1, 2)) end)

  it("gives nil for NotFound, and raises any other error as it is", function()
    assert.is_nil(errors.ignore_not_found(error, core.error("NotFound", "gone")))
    local forbidden = core.error("Forbidden", "no")
    assert.equal(forbidden, select(2, pcall(errors.ignore_not_found, error, forbidden)))
    assert.equal("NotFound", select(2, pcall(errors.ignore_not_found, error, "NotFound", 0)))
  end)
end)

describe("a pod", function()
  it("has ended only in the phases Succeeded and Failed", function()
    for name, has_ended in pairs { Pending = false, Running = false, Unknown = false, Succeeded = true, Failed = true } do
      assert.equal(has_ended, phase.has_ended { status = { phase = name } })
    end
  end)

  it("with no status is Pending", function() assert.equal("Pending", phase.of {}) end)
end)
