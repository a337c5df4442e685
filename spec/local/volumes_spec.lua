local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

describe("a step's volumes", function()
  it("list each claim once, and keep claims with like names apart", function()
    local box = shell.sandbox()
    local job =
      [[{ name = "a", image = "i:1", command = "true", volumes = { ["/1"] = "a.b", ["/2"] = "a-b", ["/3"] = "a.b" } }]]
    box:write("p.lua", 'require("kflua").job ' .. job)
    local spec = kf.yaml.decode_all(box:ok({ "--dry-run", "p.lua" }).stdout)[1].spec.template.spec
    local claims = {}
    for _, mount in ipairs(spec.containers[1].volumeMounts) do
      claims[mount.mountPath] = tables.named(spec.volumes, mount.name).persistentVolumeClaim.claimName
    end
    assert.same({ ["/1"] = "a.b", ["/2"] = "a-b", ["/3"] = "a.b" }, claims)
    assert.equal(2, #spec.volumes)
  end)
end)
