local backends = require "spec.support.backends"
local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

-- Debian's PyTorch reaches pods through the node's /usr.
local HOST_USR = [[
  require("kflua").defaults { image = "localhost/hostusr:1", pod = { spec = {
    volumes = { { name = "usr", hostPath = { path = "/usr" } } },
    containers = { { name = "main", volumeMounts = { { name = "usr", mountPath = "/usr", readOnly = true } } } },
  } } }
]]

-- Each listens at its own address, and connects to every other. A parameter server never ends by itself.
local MESH = [[
import json, os, socket, time
config = json.loads(os.environ["TF_CONFIG"])
role, index = config["task"]["type"], config["task"]["index"]
own = config["cluster"][role][index].rsplit(":", 1)
server = socket.create_server((own[0] if own[0] == "127.0.0.1" else "", int(own[1])))
addresses = [address.rsplit(":", 1) for each in config["cluster"].values() for address in each]
for host, port in addresses:
    for _ in range(600):
        try:
            socket.create_connection((host, int(port))).close()
            break
        except OSError:
            time.sleep(0.1)
for _ in addresses:
    server.accept()
print(f"reached={len(addresses)} size={os.environ['SIZE']}", flush=True)
time.sleep(600 if role == "ps" else 0)
]]

local ALL_REDUCE = [[
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
places = torch.zeros(dist.get_world_size(), dtype=torch.int64)
places[dist.get_rank()] = 10 * (int(os.environ["GROUP_RANK"]) + 1) + int(os.environ["LOCAL_RANK"])
dist.all_reduce(places)
if dist.get_rank() == 0:
    with open(os.environ["KFLUA_OUTPUT"], "w") as output:
        output.write('{"places": %s}' % places.tolist())
dist.barrier()
]]

backends("node", "distributed training", function(world)
  local function train(...)
    local box = world.sandbox():copy("examples/training")
    box.env.PATH = "/usr/bin:/bin"
    box:write("p.lua", (world.name == "cluster" and HOST_USR or "") .. box:read("torch.lua"))
    local controller <close> = ... == "--via" and cluster.controller(box, "--kind", "PyTorchJob") or nil
    local ended = expect.exit(box:start({ "p.lua", ... }):wait(600), 0) -- on a busy machine PyTorch loads slowly
    local result = kf.json.decode(ended.stdout)
    local outputs = result.outputs
    assert.is_true(outputs.last_loss < outputs.first_loss / 100, controller and controller:stderr())
    assert.same({ 2, outputs.weights[1] }, { #outputs.weights, outputs.weights[2] })
    return result, ended.stderr
  end

  it("PyTorch's ranks agree, and a killed worker restarts the group from its checkpoint", function()
    local result, stderr = train("--crash-at", 20)
    assert.equal(2, result.attempts, stderr)
    assert.is_true(result.outputs.began_at_epoch >= 19, stderr)
  end)

  if world.name == "cluster" then
    it("the same runs as a PyTorchJob under kflua controller", function()
      cluster.install_own()
      assert.equal(1, train("--via", "operator").attempts)
      assert.truthy(kf.condition(world.client:list("pytorchjobs")[1], "Succeeded"))
    end)

    -- Under Python 3.11, PyTorch 1.13 cannot read its own default for --redirects and --tee.
    it("torchrun starts two processes on each of two nodes, from the variables alone", function()
      local box = world.sandbox { ["reduce.py"] = ALL_REDUCE }
      box:script(HOST_USR .. [[print(kf.json.encode(kf.pytorch({
        name = "run", workers = 2, nproc_per_node = 2, files = { "reduce.py" },
        command = { "torchrun", "--redirects=1", "--tee=1", "reduce.py" },
      }):wait().outputs.places))]])
      assert.equal("[10,11,20,21]\n", expect.exit(box:start({ "p.lua" }):wait(600), 0).stdout)
    end)

    it("with no operator, says so", function()
      cluster.install_own()
      local box = world.sandbox():script 'kf.pytorch({ name = "t", via = "operator", command = "true" }):wait()'
      expect.exit(box:run { "--start-grace", "1", "p.lua" }, 1, "no operator has touched the PyTorchJob")
    end)
  end

  it("TensorFlow's tasks reach every address in TF_CONFIG, and the parameter server is stopped", function()
    local box = world.sandbox { ["mesh.py"] = MESH }
    box:script(
      ([[local result = kf.tensorflow({
      name = "mesh", image = %s, workers = { count = 2, env = { SIZE = 2 } }, ps = 1, env = { SIZE = 1 },
      files = { "mesh.py" }, command = "exec python3 mesh.py", pod = { spec = { terminationGracePeriodSeconds = 1 } },
    }):wait() print(result.metrics.reached, result.metrics.size)]]):format(
        world.name == "cluster" and ("%q"):format(cluster.PYTHON)
      )
    )
    box:write("p.lua", (box:read("p.lua"):gsub("image = false,", "")))
    assert.equal("3\t2\n", box:ok({ "--run-id", "mesh", "p.lua" }).stdout)
    shell.eventually(
      "the parameter server to go",
      function() return not world.client:list("pods", { selector = "kflua/run=mesh,kflua/role=ps" })[1] end
    )
    assert.same({}, world.client:list("services", { selector = "kflua/run=mesh" }))
  end)

  it("an Arena command line runs as Jobs, and its variables arrive byte for byte", function()
    local result = world.sandbox():ok {
      "submit",
      "pytorchjob",
      "--name",
      "arena",
      "--workers=2",
      "--via",
      "jobs",
      "--image",
      cluster.BUSYBOX,
      "--image-pull-policy",
      "Never",
      "--working-dir",
      "/tmp",
      "--env",
      "A=x,y",
      "--env",
      'B={"k": "v=1"} $(A) $$',
      "sh",
      "-c",
      'echo "$RANK/$WORLD_SIZE $A $B"',
    }
    expect.contains(result.stderr, 'arena/worker-1 | 1/2 x,y {"k": "v=1"} $(A) $$\n')
  end)

  it("kf.submit runs a manifest, and says how it failed", function()
    local function job(name, script)
      local container = { name = "work", image = cluster.BUSYBOX, command = { "sh", "-c", script } }
      local spec = { backoffLimit = 0, template = { spec = { restartPolicy = "Never", containers = { container } } } }
      return { apiVersion = "batch/v1", kind = "Job", metadata = { name = name }, spec = spec }
    end
    kf.run(world.options, function()
      local good, bad = kf.submit(job("good", "echo m=3")), kf.submit(job("bad", "echo why; exit 4"))
      assert.equal(3, good:wait().metrics.m)
      assert.same({ "Failed", 4, "why\n" }, { bad:settle().state, bad:settle().exit_code, bad:settle().log_tail })
    end)
    local box = world.sandbox { ["job.json"] = kf.json.encode(job("alone", "echo hello")) }
    expect.exit(box:run { "submit", "-f", "job.json", "--follow" }, 0, "hello\n")
    assert.same({ "SUCCEEDED", "hello\n" }, { box:json({ "get", "alone" }).status, box:ok({ "logs", "alone" }).stdout })
    expect.contains(box:ok({ "list", "-T", "job" }).stdout, "alone  SUCCEEDED  JOB")
    expect.exit(box:run { "delete", "absent", "alone" }, 1, "there is no run or job absent")
    assert.is_false(world.client:exists("job", "alone"))
  end)
end)
