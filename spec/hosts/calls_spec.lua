-- The C functions that need no script. scripts/dev/sanitize runs this under each sanitizer too.
local backends = require "spec.support.backends"
local cluster = require "spec.support.cluster"
local compile = require "spec.hosts.compile"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

local calls

backends("api", "a C host with no script", function(world)
  for case, name in pairs {
    patches = "patches and compares JSON",
    objects = "makes requests and waits, with a status for each failure",
    settings = "has its settings and policies hold outside a run, as they change",
    changes = "keeps no descriptors of the settings that it has replaced",
    runs = "is refused a request during a run, and not between runs",
    cancel = "ends a wait from another thread",
  } do
    it(name, function()
      calls = calls or compile("spec/hosts/calls.c")
      local box = world.sandbox { ["deny.lua"] = "return { validate = function(_, ctx) ctx:deny('not today') end }" }
      local key = world.name == "local" and "backend" or "kubeconfig"
      local result = box:spawn({ calls, case, world.client.namespace, key, world.options[key] }):wait()
      expect.contains(expect.exit(result, 0).stdout, "it holds")
    end)
  end
end)

cluster.describe("node", "the example with no Lua source", function()
  it("creates a Job, patches it and waits for it", function()
    local client = cluster.namespace()
    finally(function() client:delete("namespaces", client.namespace) end)
    local words = { compile("examples/hosts/no_script.c"), cluster.kubeconfig, client.namespace, cluster.BUSYBOX }
    local job = kf.json.decode(expect.exit(shell.sandbox():spawn(words):wait(), 0).stdout)
    assert.same({ false, 1 }, { job.spec.suspend, job.status.succeeded })
    assert.equal(client:get("job", "from-c").metadata.uid, job.metadata.uid)
    expect.exit(shell.sandbox():spawn(words):wait(), 1, "already exists")
  end)
end)
