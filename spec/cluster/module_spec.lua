local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

cluster.describe("api", "against a real API server", function()
  local client
  lazy_setup(function() client = cluster.namespace() end)

  local POD = { apiVersion = "v1", kind = "Pod", metadata = { name = "bare", labels = {} } }
  POD.spec = {
    schedulerName = "none",
    containers = { { name = "c", image = "x", args = {}, resources = {}, resizePolicy = {} } },
    volumes = { { name = "v", emptyDir = {} } },
  }

  it("a bare {} takes the type of its field, and plain lua5.4 can list from its main thread", function()
    assert.equal("{}", kf.json.encode(client:create(POD).spec.volumes[1].emptyDir))
    local code = ([[print(require("kflua").client():list("pods", { namespace = %q })[1].metadata.name)]]):format(
      client.namespace
    )
    assert.equal(
      "bare\n",
      shell.sandbox():spawn({ "lua5.4", "-e", code, env = { KUBECONFIG = cluster.kubeconfig } }):wait().stdout
    )
  end)

  it("a kind is found as soon as its CRD is there", function()
    local group = client.namespace .. ".example.com"
    expect.raises("UnknownKind", "does not serve", client.list, client, "widgets." .. group)
    cluster.define(group, "Widget", { "wd" })
    client:create { apiVersion = group .. "/v1", kind = "Widget", metadata = { name = "w" }, spec = { parts = { "a" } } }
    assert.same({ "a" }, client:get("Widget.v1." .. group, "w").spec.parts)
    assert.equal(1, #client:list("wd." .. group))
  end)

  it("a step needs an image, and {{workspace}} a claim", function()
    local box = shell.sandbox(nil, { "--kubeconfig", cluster.kubeconfig, "-n", client.namespace })
    expect.exit(box:script('kf.job { name = "a", command = "true" }'):run { "p.lua" }, 2, "a cluster needs an image")
    expect.exit(
      box:script('kf.job { name = "a", image = "x", command = "ls {{workspace}}" }'):run { "p.lua" },
      2,
      "use --workspace CLAIM"
    )
    assert.same({}, client:list("cm", { selector = "kflua/run" }))
  end)
end)
