-- The reconcilers and Arena's flags, with no cluster.
local core = require "kflua.core"
local expect = require "spec.support.expect"
local job_of = require "spec.support.training"
local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local NOW = 1700000000

local function reconcile(job, owned, now)
  job.metadata.namespace = "ns"
  return core
    .embedded(("scripts/controllers/%s.lua"):format(job.kind:lower()))()
    .reconcile(core.copy(job), owned or {}, now or NOW, {})
end

local function pod(name, phase, code, restarts)
  local main = {
    name = name:find("^t") and "tensorflow" or "pytorch",
    restartCount = restarts,
    state = { terminated = code and { exitCode = code } },
  }
  return {
    kind = "Pod",
    metadata = { name = name, uid = name },
    status = { phase = phase, containerStatuses = { main } },
  }
end

local function env_of(plan, name)
  local env = {}
  for _, object in ipairs(plan.create) do
    for _, variable in
      ipairs(object.kind == "Pod" and object.metadata.name == name and object.spec.containers[1].env or {})
    do
      env[variable.name] = variable.value
    end
  end
  return env
end

local function names(list)
  return table.concat(tables.map(list, function(object) return object.kind .. "/" .. object.metadata.name end), " ")
end

local function state(plan) return kf.training.state({ status = plan.status }).state end

describe("the TFJob reconciler", function()
  it("writes TF_CONFIG as the operator does", function()
    local job = job_of("TFJob", "j", { chief = {}, Evaluator = {}, PS = { 1 }, Worker = { 2 } })
    assert.equal(
      '{"cluster":{"chief":["j-chief-0.ns.svc:2222"],"evaluator":["j-evaluator-0.ns.svc:2222"],"ps":["j-ps-0.ns.svc:2222"],'
        .. '"worker":["j-worker-0.ns.svc:2222","j-worker-1.ns.svc:2222"]},"task":{"type":"worker","index":1},"environment":"cloud"}',
      env_of(reconcile(job), "j-worker-1").TF_CONFIG
    )
    job.spec.enableDynamicWorker = true
    expect.contains(
      env_of(reconcile(job), "j-worker-1").TF_CONFIG,
      '{"worker":{"1":"j-worker-1.ns.svc:2222"},"ps":["j-ps-0.ns.svc:2222"]}'
    )
    assert.same({}, env_of(reconcile(job_of("TFJob", "j", { Worker = { 1 } })), "j-worker-0"))
  end)

  it("succeeds with worker 0, unless all workers must", function()
    local job, pods =
      job_of("TFJob", "t", { Worker = { 2 } }), { pod("t-worker-0", "Succeeded", 0), pod("t-worker-1", "Running") }
    assert.equal("Succeeded", state(reconcile(job, pods)))
    job.spec.successPolicy = "AllWorkers"
    assert.equal("Running", state(reconcile(job, pods)))
  end)

  it("makes nothing for no replicas, and takes away those beyond the count", function()
    local plan = reconcile(job_of("TFJob", "t", { Chief = {}, Worker = { 0 } }), { pod("t-worker-0", "Running") })
    assert.same({ "Service/t-chief-0 Pod/t-chief-0", "Pod/t-worker-0" }, { names(plan.create), names(plan.delete) })
  end)
end)

describe("the PyTorchJob reconciler", function()
  it("gives an elastic job its rendezvous", function()
    local policy = {
      minReplicas = 1,
      maxReplicas = 3,
      rdzvConf = { { key = "a", value = "1" }, { key = "b", value = "2" } },
      standalone = true,
    }
    assert.same({
      PYTHONUNBUFFERED = "1",
      PET_NPROC_PER_NODE = "auto",
      PET_RDZV_ENDPOINT = "p-worker-0:23456",
      PET_RDZV_BACKEND = "c10d",
      PET_NNODES = "1:3",
      PET_RDZV_CONF = "a=1,b=2",
      PET_STANDALONE = "",
    }, env_of(reconcile(job_of("PyTorchJob", "p", { Worker = { 2 } }, { elasticPolicy = policy })), "p-worker-1"))
  end)

  it("lets the master's success win over a worker's failure", function()
    local job = job_of("PyTorchJob", "p", { Master = { 1 }, Worker = { 1, nil, "Never" } })
    assert.equal(
      "Succeeded",
      state(reconcile(job, { pod("p-master-0", "Succeeded", 0), pod("p-worker-0", "Failed", 1) }))
    )
  end)

  it("counts restarts in place, those of a Pending pod too, and not a pod that is being deleted", function()
    local job = job_of("PyTorchJob", "p", { Master = { 1 } }, { runPolicy = { backoffLimit = 2 } })
    assert.equal("Running", state(reconcile(job, { pod("p-master-0", "Running", nil, 1) })))
    assert.equal("Failed", state(reconcile(job, { pod("p-master-0", "Pending", nil, 2) })))
    local leaving = pod("p-master-0", "Failed", 137, 9)
    leaving.metadata.deletionTimestamp = kf.time.format(NOW)
    assert.equal("Waiting", state(reconcile(job, { leaving })))
  end)

  it("counts a failed pod once, however often it is seen", function()
    local job, pods =
      job_of("PyTorchJob", "p", { Master = { 1, nil, "ExitCode" } }), { pod("p-master-0", "Failed", 137) }
    job.metadata.annotations = reconcile(job, pods).annotations
    assert.same({ "1", nil, "Pod/p-master-0" }, {
      job.metadata.annotations["kflua/restarts"],
      reconcile(job, pods).annotations,
      names(reconcile(job, pods).delete),
    })
  end)

  it("suspends and resumes, with a new clock, and re-arms an edited deadline", function()
    local job = job_of("PyTorchJob", "p", { Master = { 1 } }, { runPolicy = { activeDeadlineSeconds = 10 } })
    job.status = reconcile(job).status
    job.spec.runPolicy.activeDeadlineSeconds = 30
    assert.equal(25, reconcile(job, {}, NOW + 5).after)
    job.spec.runPolicy.suspend = true
    local plan = reconcile(job, { pod("p-master-0", "Running") }, NOW + 100)
    assert.same({ "Pod/p-master-0", "", "Waiting" }, { names(plan.delete), names(plan.create), state(plan) })
    job.status, job.spec.runPolicy.suspend = plan.status, false
    plan = reconcile(job, {}, NOW + 200)
    assert.same({ 30, "PyTorchJobResumed" }, { plan.after, kf.condition(plan, "Suspended", "False").reason })
  end)

  it(
    "leaves alone what another manages",
    function()
      assert.is_nil(
        reconcile(
          job_of("PyTorchJob", "p", { Master = { 1 } }, { runPolicy = { managedBy = "kueue.x-k8s.io/multikueue" } })
        )
      )
    end
  )
end)

describe("kflua submit", function()
  local box = shell.sandbox { ["app.conf"] = "a: 1\n" }

  it("reports all bad flags at once", function()
    local result = box:run {
      "submit",
      "pytorchjob",
      "--name",
      "1abc",
      "--env",
      "C",
      "--memory",
      "4GB",
      "--workers",
      "0",
      "--model-name",
      "m",
      "--toleration",
      "a:b",
    }
    for _, part in ipairs {
      "--name: '1abc' must start",
      "--env: 'C' is not",
      "4Gi",
      "--workers: it counts",
      "--model-name: it needs Arena",
      "--toleration",
      "a command is required",
      "--image",
    } do
      expect.exit(result, 2, part)
    end
  end)

  it("refuses a name that cannot work, and points from the old cleanPodPolicy to the new", function()
    local function submit(name, spec)
      return box:run {
        "submit",
        "-f",
        "-",
        "--dry-run",
        stdin = kf.json.encode(job_of("TFJob", name, { Worker = { 11 } }, spec)),
      }
    end
    expect.exit(submit("1abc"), 2, "must start with a letter")
    expect.exit(submit("a.b"), 2, "lower-case letters, digits and inner dashes")
    expect.exit(submit(("a"):rep(54)), 2, "-worker-10 would be longer than 63")
    expect.exit(submit(("a"):rep(53), { cleanPodPolicy = "All" }), 0, "it belongs in spec.runPolicy")
  end)

  it(
    "points to --via jobs where the kind is not served",
    function() expect.exit(box:run { "submit", "tf", "--name", "t", "--image", "i", "true" }, 2, "--via jobs") end
  )

  it("builds sync, TensorBoard, RDMA, gang labels and config files", function()
    local items = box:json({
      "submit",
      "pytorch",
      "--dry-run",
      "--name",
      "j",
      "--image",
      "i",
      "--workers",
      "3",
      "--gpus",
      "2",
      "--rdma=true",
      "--gang",
      "--tensorboard",
      "--syncMode",
      "git",
      "--sync-source",
      "https://example.org/a/b.git",
      "--config-file",
      "app.conf:/etc/app/app.conf",
      "-d",
      "data:/data",
      "--running-timeout",
      "500ms",
      "--ttl-after-finished",
      "0s",
      "--nproc-per-node",
      "2",
      "python",
      "a b.py",
      "-v",
    }).items
    assert.equal("PyTorchJob/j Deployment/j-tensorboard Service/j-tensorboard", names { items[1], items[3], items[4] })
    local spec = items[1].spec
    local worker = spec.pytorchReplicaSpecs.Worker
    local main = worker.template.spec.containers[1]
    assert.same(
      { cleanPodPolicy = "Running", backoffLimit = 0, activeDeadlineSeconds = 1, ttlSecondsAfterFinished = 0 },
      spec.runPolicy
    )
    assert.same({ 2, "2", { "sh", "-c", "python 'a b.py' -v" } }, { worker.replicas, spec.nprocPerNode, main.command })
    assert.same(
      { { ["nvidia.com/gpu"] = "2", ["rdma/hca"] = "1" }, { "IPC_LOCK" } },
      { main.resources.limits, main.securityContext.capabilities.add }
    )
    assert.equal("3", worker.template.metadata.labels["pod-group.scheduling.sigs.k8s.io/min-available"])
    assert.equal("b", tables.named(worker.template.spec.initContainers[1].env, "GIT_SYNC_DEST").value)
    assert.same({ ["app.conf"] = "a: 1\n" }, items[2].data)
    assert.same(
      { "/data", "/etc/app", "/dev/shm", "/root/code", "/training_logs" },
      tables.map(main.volumeMounts, function(mount) return mount.mountPath end)
    )
  end)

  it("takes its flags after the command too, until one that it does not know", function()
    local job = box:json({
      "submit",
      "pytorch",
      "--name",
      "j",
      "echo",
      "a",
      "--image",
      "i",
      "--dry-run",
      "--lr",
      "1",
      "--name",
      "k",
    }).items[1]
    assert.equal("echo a --lr 1 --name k", job.spec.pytorchReplicaSpecs.Master.template.spec.containers[1].command[3])
  end)

  it("makes one worker with no parameter server a chief", function()
    local specs =
      box:json({ "submit", "tfjob", "--dry-run", "--name", "j", "--image", "i", "--workerCpu", "2", "true" }).items[1].spec.tfReplicaSpecs
    assert.same(
      { { "Chief" }, "2" },
      { core.keys(specs), specs.Chief.template.spec.containers[1].resources.limits.cpu }
    )
  end)
end)

describe("a worker's wait for its master", function()
  it("is as restricted as the worker", function()
    local job, security =
      job_of("PyTorchJob", "p", { Master = { 1 }, Worker = { 1 } }), { allowPrivilegeEscalation = false }
    job.spec.pytorchReplicaSpecs.Worker.template.spec.containers[1].securityContext = security
    local inits = tables.map(
      reconcile(job).create,
      function(each) return tables.dig(each, "spec", "initContainers", 1) end
    )
    assert.same(security, inits[1].securityContext)
  end)
end)

describe("a training step's manifests", function()
  it("have sync, RDMA and TensorBoard, and policies count the GPUs of all its roles", function()
    local box = shell.sandbox { ["kflua.yaml"] = "image: i\nworkspace: w\npolicies: { max-gpus: { limit: 4 } }" }
    box:script 'kf.tensorflow { name = "t", chief = 1, workers = tonumber(os.getenv("N")), gpus = 1, rdma = true, tensorboard = true, command = "true", sync = { mode = "rsync", source = "h::c" } }'
    box:write(
      "kubeconfig",
      "{ current-context: c, contexts: [{ name: c, context: { cluster: c } }], clusters: [{ name: c, cluster: { server: 'https://127.0.0.1:1' } }] }"
    )
    local items = box:json({ "--kubeconfig", "kubeconfig", "--dry-run", "p.lua", env = { N = 3 } }).items
    assert.same(
      { "Deployment", "Service", "Service", "Job", "Job" },
      tables.map(items, function(item) return item.kind end)
    )
    assert.equal("/kflua/workspace", items[1].spec.template.spec.containers[1].volumeMounts[1].mountPath)
    local spec = items[5].spec.template.spec
    assert.same(
      { "rsync", "1" },
      { spec.initContainers[1].command[1], spec.containers[1].resources.limits["rdma/hca"] }
    )
    expect.contains(box:run({ "check", "p.lua", env = { N = 4 } }).stdout, "it asks for 5 GPUs")
  end)
end)
