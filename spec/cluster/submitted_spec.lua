-- A job with no run is explained as a step is.
local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

local function job(name, script, pod)
  local spec = pod or {}
  spec.restartPolicy = "Never"
  spec.containers = { { name = "work", image = cluster.BUSYBOX, command = { "sh", "-c", script } } }
  spec = { backoffLimit = 0, template = { spec = spec } }
  return { apiVersion = "batch/v1", kind = "Job", metadata = { name = name }, spec = spec }
end

cluster.describe("node", "a submitted job", function()
  local client, box
  lazy_setup(function()
    client = cluster.namespace()
    box = cluster.sandbox(client)
  end)
  lazy_teardown(function() client:delete("namespaces", client.namespace) end)

  local function submit(manifest, flag) return box:run { "submit", "-f", "-", flag, stdin = kf.json.encode(manifest) } end

  it("that cannot start fails the wait, is kept, and is explained by get and logs", function()
    local manifest = job("nameless", "true")
    manifest.spec.template.spec.containers[1].image = "NO IMAGE"
    local pod = { apiVersion = "v1", kind = "Pod", metadata = { name = "bare" }, spec = manifest.spec.template.spec }
    for _, each in ipairs { manifest, pod } do
      local name = each.metadata.name
      expect.exit(submit(each, "--wait"), 1, ("%s %s cannot start (ImagePull): "):format(each.kind, name))
      local summary = box:json { "get", name }
      assert.same({ "PENDING", "ImagePull" }, { summary.status, summary.reason })
      expect.exit(box:run { "logs", "-f", name }, 1, "cannot start (ImagePull)")
    end
  end)

  it("says what only events tell, and raises NotFound once it is deleted", function()
    local manifest = job("lacking", "true", { serviceAccountName = "absent" })
    local waiter <close> = box:start { "submit", "-f", "-", "--wait", stdin = kf.json.encode(manifest) }
    waiter:await("Job lacking: waiting %(ConfigError: ")
    expect.contains(box:json({ "get", "lacking" }).message, 'serviceaccount "absent" not found')
    kf.run(
      { kubeconfig = cluster.kubeconfig, namespace = client.namespace },
      function() expect.raises("Timeout", "timed out", kf.jobs.wait, manifest, { timeout = 0.5 }) end
    )
    client:delete("jobs", "lacking")
    expect.exit(waiter:wait(), 1, "Job lacking was deleted")
  end)

  it("gives the reason and the log of an init container, as a step does", function()
    local init = { name = "fetch", image = cluster.BUSYBOX, command = { "sh", "-c", "echo loss=1 no data; exit 7" } }
    local options = { kubeconfig = cluster.kubeconfig, namespace = client.namespace }
    kf.run(options, function()
      local step = kf.submit(job("step", "true", { initContainers = { init } }))
      local _, err = pcall(kf.jobs.wait, kf.jobs.submit { job("alone", "true", { initContainers = { init } }) })
      local result = step:settle()
      assert.same({ 7, "loss=1 no data\n", {} }, { result.exit_code, result.log_tail, result.metrics })
      assert.same({ "Failed", result.reason, 7 }, { err.kind, err.reason, err.exit_code })
      expect.contains(err.message, result.message .. "\nIts last lines:\n  loss=1 no data")
    end)
  end)

  it("gives them too if the init container is restarted until its Job deletes the pod", function()
    local init = { name = "fetch", image = cluster.BUSYBOX, command = { "sh", "-c", "echo no data; exit 7" } }
    local manifest = job("looping", "true", { initContainers = { init } })
    manifest.spec.backoffLimit, manifest.spec.template.spec.restartPolicy = 100, "OnFailure"
    local waiter <close> = box:start { "submit", "-f", "-", "--follow", stdin = kf.json.encode(manifest) }
    waiter:await("no data")
    client:patch("jobs", "looping", { spec = { backoffLimit = 1 } })
    local result = expect.exit(waiter:wait(), 1, "(init container fetch: exit code 7)\nIts last lines:\n  no data")
    expect.lacks(result.stderr, "Preempted")
  end)

  it("is explained when it is the driver of a run", function()
    box:ok { "apply", "-f", shell.root .. "/deploy/driver-role.yaml" }
    box:script 'kf.job { name = "a", command = "true" }'
    local id = box:json({ "--remote", "--driver-image", "NO IMAGE", "p.lua" }).id
    expect.exit(box:run { "logs", "-f", id }, 1, ("the driver of run %s cannot start (ImagePull): "):format(id))
    expect.contains(box:json({ "get", id }).message, "its driver has not started (ImagePull): ")
  end)

  it("is explained when it is a Trial's, which fails if it cannot start", function()
    cluster.install_own()
    local own = cluster.sandbox(client)
    own.env.KFLUA_START_GRACE = "1s"
    local controller <close> = cluster.controller(own, "--kind", "Trial")
    local function trial(run)
      local ended = 'status.conditions.#(type=="%s")#|#(status=="True")#'
      local spec =
        { runSpec = run, primaryContainerName = "work", metricsCollector = { collector = { kind = "StdOut" } } }
      spec.objective = { type = "minimize", objectiveMetricName = "loss" }
      spec.successCondition, spec.failureCondition = ended:format("Complete"), ended:format("Failed")
      client:create { apiVersion = "kubeflow.org/v1beta1", kind = "Trial", metadata = run.metadata, spec = spec }
    end
    local function message(name, type)
      return shell.eventually(name .. " " .. type, function()
        local found = kf.condition(client:get("trials", name), type)
        return found and found.message ~= "Trial is running" and found.message
      end)
    end
    local init = { name = "fetch", image = cluster.BUSYBOX, command = { "sh", "-c", "echo no data; exit 7" } }
    trial(job("t-init", "true", { initContainers = { init } }))
    trial(job("t-account", "true", { serviceAccountName = "absent" }))
    trial(job("t-gated", "true", { schedulingGates = { { name = "example.com/gate" } } }))
    assert.equal("Trial is waiting (Queued: held back by example.com/gate)", message("t-gated", "Running"))
    expect.contains(message("t-account", "Failed"), "Trial cannot start (ConfigError): ")
    expect.contains(message("t-init", "Failed"), "init container fetch: exit code 7)\nIts last lines:\n  no data")
    expect.lacks(controller:stderr(), "warning")
  end)

  it("is followed into a later pod", function()
    local manifest = job("twice", 'trap "exit 1" TERM; echo "in $HOSTNAME"; sleep 600 & wait')
    manifest.spec.backoffLimit = 3
    manifest.spec.parallelism, manifest.spec.completions = 1, 2
    local waiter <close> = box:start { "submit", "-f", "-", "--follow", stdin = kf.json.encode(manifest) }
    waiter:await("in twice")
    client:patch("jobs", "twice", { spec = { parallelism = 2 } })
    local pods = shell.eventually("the second pod", function()
      local found = client:list("pods", { selector = "job-name=twice" })
      return found[2] and found
    end)
    for _, pod in ipairs(pods) do
      waiter:await("in " .. pod.metadata.name:gsub("%-", "%%-"))
    end
  end)
end)
