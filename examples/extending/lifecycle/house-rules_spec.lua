-- busted --lua=lua5.4 lifecycle/house-rules_spec.lua
local rules = dofile(debug.getinfo(1, "S").source:match("^@(.*)_spec%.lua$") .. ".lua")

local STEP = { options = {} }

describe("house-rules", function()
  it("takes exit code 42 for bad data, unless the pod was evicted", function()
    assert.equal("BadData", rules.classify({ terminated = { exitCode = 42 } }, STEP).reason)
    assert.is_nil(rules.classify({ terminated = { exitCode = 42 }, interrupted = true }, STEP))
    assert.is_nil(rules.classify({ terminated = { exitCode = 1 } }, STEP))
  end)

  it("waits ten minutes for room", function()
    assert.same({ after = 500 }, rules.waiting({ reason = "Unschedulable", seconds = 100 }, STEP))
    assert.equal("fail", rules.waiting({ reason = "Unschedulable", seconds = 600 }, STEP).action)
    assert.is_nil(rules.waiting({ reason = "Queued", seconds = 600 }, STEP))
  end)

  it("keeps failed pods", function()
    assert.same({ pods = "None" }, rules.dispose({ state = "Failed" }, STEP))
    assert.is_nil(rules.dispose({ state = "Succeeded" }, STEP))
  end)
end)
