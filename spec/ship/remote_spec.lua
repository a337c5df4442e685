local cluster = require "spec.support.cluster"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

local IMAGE = cluster.KFLUA

cluster.describe("node", "a driver in the cluster", function()
  local client, box, workspace

  lazy_setup(function()
    cluster.import_kflua()
    client = cluster.namespace()
    workspace = cluster.workspace(client)
  end)

  lazy_teardown(function() return client and client:delete("namespace", client.namespace) end)

  before_each(function()
    box = cluster.sandbox(client, {
      ["kflua.yaml"] = "workspace: workspace\ndriver-image: " .. IMAGE .. "\npolicies: { no-latest-tag: true }",
      ["mine.lua"] = "return { mutate = function(_, ctx) for _, c in ipairs(ctx.containers) do table.insert(c.container.env, { name = 'P', value = '2' }) end end }",
      ["lib/steps.lua"] = 'return function(name) return require("kflua").job({ name = name, files = { "work.sh" }, command = { "sh", "work.sh", name } }):wait().outputs end',
      ["work.sh"] = "cd $KFLUA_WORKSPACE; echo $1 >>log; echo begun; until [ $1 != slow -o -e go ]; do sleep 0.1; done; echo $P >$KFLUA_OUTPUT",
      [".env"] = "hunter2",
    })
    box:script 'local p, step = kf.params { last = "slow" }, require "lib.steps" print("sum", step("first") + step(p.last), (pcall(kf.job, { name = "x", image = "x" })))'
    box.flags[#box.flags + 1] = "--policy=mine.lua"
  end)

  it("needs its account, and then finishes on it although its pod is deleted halfway", function()
    expect.exit(box:run { "--remote", "p.lua" }, 2, "there is no service account kflua-driver")
    box:ok { "apply", "-f", shell.root .. "/deploy/driver-role.yaml" }
    local id = box:ok({ "--remote", "p.lua" }).stdout:match("^(%S+)\n$")
    local follower <close> = box:start { "logs", "-f", id }
    follower:await("slow | begun")
    client:delete("pod", client:list("pods", { selector = "kflua/step=kflua.driver" })[1].metadata.name)
    shell.eventually("the driver to let go", function() return box:json({ "get", id }).state == "Detached" end)
    core.fs.write(("%s/%s/go"):format(workspace, id), "")
    expect.contains(follower:wait().stdout, "sum\t4\tfalse\n")
    assert.same(
      { "Succeeded", "first\nslow\n" },
      { box:json({ "get", id }).state, core.fs.read(("%s/%s/log"):format(workspace, id)) }
    )
    assert.equal(id, box:json({ "list", "--mine" })[1].id)
    expect.lacks(kf.json.encode(client:list("configmaps")), "hunter2")
  end)

  it("is cancelled from outside", function()
    local id = box:json({ "--remote", "p.lua" }).id
    shell.eventually(
      "its second step",
      function() return core.fs.read(("%s/%s/log"):format(workspace, id)) == "first\nslow\n" end
    )
    box:ok { "cancel", id }
    assert.same(
      { "Cancelled", {} },
      { box:json({ "get", id }).state, client:list("jobs", { selector = "kflua/step=slow,kflua/run=" .. id }) }
    )
  end)

  it("makes a new run for each Job of a schedule", function()
    local name = box:json({ "--schedule", "0 0 29 2 *", "p.lua", "--last", "quick" }).id
    kf.map({ "one", "two" }, function(job)
      expect.exit(
        box
          :spawn({
            "kubectl",
            "--kubeconfig",
            cluster.kubeconfig,
            "-n",
            client.namespace,
            "create",
            "job",
            job,
            "--from=cronjob/" .. name,
          })
          :wait(),
        0
      )
      client:wait("job", job, { condition = "Complete", timeout = 120 })
      local run = box:json { "get", job }
      assert.same({ "Succeeded", "quick" }, { run.state, run.steps[2].name })
    end)
    assert.equal(2, #box:json { "list", "--mine" })
    assert.matches("resuming run [ot][nw][eo] ", box:run({ "--resume", "p.lua" }).stderr)
  end)
end)
