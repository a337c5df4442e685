local cluster = require "spec.support.cluster"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local pods = require "kflua.kube.pods"
local shell = require "spec.support.shell"

local function restricted_namespace()
  local client = cluster.namespace()
  local labels = { ["pod-security.kubernetes.io/enforce"] = "restricted" }
  cluster.admin():patch("namespace", client.namespace, { metadata = { labels = labels } })
  return client
end

cluster.describe("api", "a namespace that enforces the level restricted", function()
  local client

  lazy_setup(function() client = restricted_namespace() end)
  lazy_teardown(function() return client and client:delete("namespace", client.namespace) end)

  --- Has the server judge each pod of a dry run, and gives their specs.
  local function admitted(items)
    local specs = {}
    for _, item in ipairs(items) do
      for _, use in ipairs(pods.find(item)) do
        use.spec.serviceAccountName = nil
        client:request {
          method = "POST",
          path = ("/api/v1/namespaces/%s/pods"):format(client.namespace),
          query = { dryRun = "All" },
          body = { apiVersion = "v1", kind = "Pod", metadata = { name = "p" }, spec = use.spec },
        }
        table.insert(specs, use.spec)
      end
    end
    return specs
  end

  it("admits every kind of step with the setting, and none without", function()
    local box = cluster.sandbox(client):script [[
      kf.defaults { command = "true" }
      local own = { name = "own", image = "i", securityContext = { capabilities = { drop = { "NET_RAW" } } } }
      kf.job { name = "a", sync = { mode = "git", source = "s" }, shm = "1Mi", files = { "p.lua" },
        pod = { spec = { containers = { own }, securityContext = { runAsUser = 7 } } } }
      kf.array { name = "b", size = 1 }
      kf.tensorflow { name = "c", chief = 1, ps = 1, tensorboard = true }
      kf.submit { apiVersion = "batch/v1", kind = "Job", metadata = { name = "d" },
        spec = { template = { spec = { restartPolicy = "Never", containers = { own } } } } }]]
    local specs = admitted(box:json({ "--dry-run", "--workspace=w", "--pod-security=restricted", "p.lua" }).items)
    assert.same({ 6, 7, 65532 }, { #specs, specs[1].securityContext.runAsUser, specs[2].securityContext.runAsUser })
    expect.raises("Forbidden", "PodSecurity", admitted, box:json({ "--dry-run", "--workspace=w", "p.lua" }).items)
  end)

  it("admits kflua's own pods with no setting, and run-as-user may leave their user open", function()
    local box = cluster.sandbox(client, { ["kflua.yaml"] = "driver-image: i" }):script "kf.params {}"
    for _, words in ipairs {
      { "--remote", "--dry-run", "p.lua" },
      { "--schedule=0 3 * * *", "--dry-run", "p.lua" },
      { "controller", "--print-manifests" },
    } do
      assert.equal(65532, admitted(box:json(words).items)[1].securityContext.runAsUser)
      words.env = { KFLUA_RUN_AS_USER = "image" }
      assert.is_nil(admitted(box:json(words).items)[1].securityContext.runAsUser)
    end
  end)

  it("gets the setting from a remote driver", function()
    local box =
      cluster.sandbox(client, { ["kflua.yaml"] = "driver-image: i\npod-security: restricted\nrun-as-user: 7" })
    local text = box:script("kf.params {}"):ok({ "--remote", "--dry-run", "p.lua" }).stdout
    expect.contains(text, "pod_security: restricted")
    expect.contains(text, "run_as_user: 7")
  end)

  it("is pointed to the setting by a refusal", function()
    local box = cluster.sandbox(client):script [[
      print(kf.job({ name = "a", command = "true" }):settle().message)
      print(kf.array({ name = "b", size = 1, command = "true" }):settle().items[1].message)]]
    local _, count = box:ok({ "p.lua" }).stdout:gsub("`pod%-security: restricted`", "")
    assert.equal(2, count)
  end)
end)

cluster.describe("node", "a step that is not root", function()
  it("writes a workspace whose volume it owns, and beside its files", function()
    local client = cluster.namespace()
    finally(function() client:delete("namespace", client.namespace) end)
    local volume = cluster.workspace(client)
    assert(os.execute(("chown 1000:1000 %s && chmod 755 %s"):format(shell.quote(volume), shell.quote(volume))))
    local box = cluster.sandbox(client, { ["kflua.yaml"] = "workspace: workspace" })
    box:write("lib/a/in", "text\n", "600")
    box:script [[kf.job({ name = "a", files = { "lib" },
      command = "cp lib/a/in lib/a/out && mv lib/a/out lib/out && id -u | cat lib/out - >$KFLUA_WORKSPACE/out" }):wait()]]
    box:write(
      "python.lua",
      ([[require("kflua").job({ name = "a", image = %q, pod = { spec = { securityContext = { runAsUser = 1000 } } },
        command = { "python3", "-c", "open('/kflua/workspace/out', 'w').write('python')" } }):wait()]]):format(
        cluster.PYTHON
      )
    )
    local python <close> = box:start { "--run-id=own", "python.lua" }
    box:ok { "--run-id=set", "--pod-security=restricted", "--run-as-user=1000", "p.lua" }
    expect.exit(python:wait(), 0)
    assert.same(
      { "text\n1000\n", "python" },
      { core.fs.read(volume .. "/set/out"), core.fs.read(volume .. "/own/out") }
    )
  end)
end)
