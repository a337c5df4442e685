-- The lifecycle scripts in a run.
local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local files = require "kflua.base.files"
local kf = require "kflua"
local shell = require "spec.support.shell"

cluster.describe("node", "the life of a job", function()
  local client, options

  before_each(function()
    client = cluster.namespace()
    options = { kubeconfig = cluster.kubeconfig, namespace = client.namespace, image = cluster.BUSYBOX }
  end)

  after_each(function() client:delete("namespace", client.namespace) end)

  it("follows a user's script: a reason of its own, an end to a wait, and failed pods that stay", function()
    local box = cluster.sandbox(client)
    box:write("mine/lifecycle/house-rules.lua", files.read("examples/extending/lifecycle/house-rules.lua"))
    box.env.KFLUA_PATH = box.path .. "/mine"
    box:script [[
      local steps = {
        kf.job { name = "bad", command = "exit 42", retries = 2, clean_pods = "All" },
        kf.job { name = "huge", command = "true", gpus = 64, labels = { patience = "1" } },
      }
      for _, step in ipairs(steps) do
        local result = step:settle()
        print(result.reason, result.attempts, result.message)
      end]]
    local printed = box:run({ "p.lua" }).stdout
    expect.contains(printed, "BadData\t1\tits input did not pass the checks\nNoRoom\t1\t")
    expect.contains(printed, "Insufficient nvidia.com/gpu")
    assert.equal(1, #client:list("pods", { selector = "kflua/step=bad" }))
    assert.same({}, client:list("jobs", { selector = "kflua/step=huge" }))
  end)

  it("gives a failed init container's reason and log", function()
    kf.run(options, function()
      local init = { name = "fetch", image = cluster.BUSYBOX, command = { "sh", "-c", "echo no such bucket; exit 2" } }
      local result = kf.job({ name = "a", command = "true", pod = { spec = { initContainers = { init } } } }):settle()
      assert.same({ "Error", "init container fetch: exit code 2" }, { result.reason, result.message })
      expect.contains(result.log_tail, "no such bucket")
    end)
  end)

  -- The kubelet looks at disk use once a minute, so its event and the status are made up, as it writes them.
  it("fails a success whose pod was evicted for its storage limit", function()
    kf.run(options, function()
      local spec = { volumes = { { name = "v", emptyDir = { sizeLimit = "1Mi" } } } }
      local step = kf.array { name = "a", size = 1, command = "true", scheduler = "none", pod = { spec = spec } }
      local pod = shell.eventually("its pod", function() return client:list("pods")[1] end).metadata
      local message = 'Usage of EmptyDir volume "v" exceeds the limit "1Mi". '
      client:create {
        apiVersion = "v1",
        kind = "Event",
        metadata = { generateName = "e-" },
        involvedObject = { kind = "Pod", namespace = pod.namespace, name = pod.name, uid = pod.uid },
        type = "Warning",
        reason = "Evicted",
        message = message,
      }
      client:patch("pods", pod.name, { status = { phase = "Succeeded" } }, { subresource = "status" })
      local item = step:settle().items[1]
      assert.same({ "Failed", "Error", message }, { item.state, item.reason, item.message })
    end)
  end)
end)
