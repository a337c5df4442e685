-- busted --lua=lua5.4 policies/team-label_spec.lua
local kf = require "kflua"

local POLICY = debug.getinfo(1, "S").source:match("^@(.*)_spec%.lua$") .. ".lua"

local function check(labels)
  local spec = { containers = { { name = "main", image = "busybox:1.36" } } }
  return kf.policy.check(
    { POLICY },
    { apiVersion = "v1", kind = "Pod", metadata = { name = "p", labels = labels }, spec = spec }
  )
end

describe("team-label", function()
  it("denies a pod with no team", function() assert.equal("metadata.labels.team", check(nil).violations[1].field) end)

  it("sends interns to the cheap nodes", function()
    local report = check { team = "interns" }
    assert.is_true(report.allowed)
    assert.equal("spot", report.object.spec.tolerations[1].key)
  end)
end)
