-- The client of "kflua.kube", with kubectl as its oracle.
local cluster = require "spec.support.cluster"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kube = require "kflua.kube"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local client

local function start_kubectl(...)
  return shell.sandbox():spawn { "kubectl", "--kubeconfig", cluster.kubeconfig, "-n", client.namespace, ... }
end

local function kubectl(...) return expect.exit(start_kubectl(...):wait(), 0).stdout end

local function connect()
  client = kube.connect { kubeconfig = cluster.kubeconfig, namespace = cluster.namespace().namespace }
end

local function disconnect()
  client:delete("namespaces", client.namespace)
  client:close()
end

local function pod_template(name, image)
  local container =
    { name = "main", image = image or cluster.BUSYBOX, command = { "sleep", "600" }, imagePullPolicy = "Never" }
  return {
    metadata = { name = name, labels = { app = name } },
    spec = { terminationGracePeriodSeconds = 0, containers = { container } },
  }
end

local function workload(kind, name, spec, image)
  spec = tables.merge({ selector = { matchLabels = { app = name } }, template = pod_template(name, image) }, spec)
  return { apiVersion = "apps/v1", kind = kind, metadata = { name = name }, spec = spec }
end

cluster.describe("api", "kflua.kube", function()
  lazy_setup(connect)
  lazy_teardown(disconnect)

  it("works as a plain lua5.4's first require, and loads nothing of runs, nor kflua.yaml", function()
    local box = shell.sandbox { ["kflua.yaml"] = "not: [valid" }
    box:write(
      "p.lua",
      [[local client <close> = require("kflua.kube").connect { namespace = arg[1] }
      client:create { apiVersion = "v1", kind = "ConfigMap", metadata = { name = "plain", labels = { a = "b" } } }
      client:request { path = "/api/v1/namespaces/" .. arg[1] .. "/configmaps/plain" }
      client:wait("cm", nil, { selector = "a=b", test = next })
      client:delete("cm", nil, { selector = "a=b" })
      for name in pairs(package.loaded) do print(name:match("^kflua%.?%w*") or "") end]]
    )
    local result = box:spawn({ "lua5.4", "p.lua", client.namespace, env = { KUBECONFIG = cluster.kubeconfig } }):wait()
    assert.same(tables.set "kflua.base kflua.core kflua.kube kflua.task", tables.set(expect.exit(result, 0).stdout))
  end)

  it("reads any path as `kubectl get --raw` does", function()
    for _, path in ipairs { "/version", "/apis/apps/v1", "/api/v1/namespaces/" .. client.namespace } do
      assert.same(kube.json.decode(kubectl("get", "--raw", path)), client:request { path = path })
    end
    assert.equal(kubectl("get", "--raw", "/livez/ping"), client:request { path = "/livez/ping" })
    expect.raises("NotFound", "", client.request, client, { path = "/no such/path" })
  end)

  it("deletes a collection by its path", function()
    for _, name in ipairs { "goes", "stays" } do
      client:create { apiVersion = "v1", kind = "Secret", metadata = { name = name, labels = { name = name } } }
    end
    local path = ("/api/v1/namespaces/%s/secrets"):format(client.namespace)
    client:request { method = "DELETE", path = path, query = { labelSelector = "name in (goes)" } }
    assert.equal("secret/stays\n", kubectl("get", "secrets", "-o", "name"))
  end)

  it("creates a subresource of the kind that it is told", function()
    local request =
      { apiVersion = "authentication.k8s.io/v1", kind = "TokenRequest", metadata = { name = "default" }, spec = {} }
    local token = client:create(request, { subresource = "token", resource = "sa" }).status.token
    local review = client:request {
      method = "POST",
      path = "/apis/authentication.k8s.io/v1/tokenreviews",
      body = { spec = { token = token } },
    }
    assert.equal(("system:serviceaccount:%s:default"):format(client.namespace), review.status.user.username)
    expect.raises("NotFound", "", client.create, client, request, { subresource = "token", resource = "cm" })
  end)

  it("makes of strategic patches what kubectl does, under policies too", function()
    local box = cluster.sandbox(client, { ["kflua.yaml"] = "policies: { no-latest-tag: true }" })
    box:script 'kf.client():patch("deploy", "judged", kf.json.decode(io.read("a")), { type = "strategic" })'
    local function containers(name) return client:get("deploy", name).spec.template.spec.containers end
    local function patch_of(container) return { spec = { template = { spec = { containers = { container } } } } } end
    for _, name in ipairs { "ours", "theirs", "judged" } do
      client:create(workload("Deployment", name, { replicas = 0 }))
    end
    math.randomseed(13)
    for _ = 1, 8 do
      local variable = { name = "V" .. math.random(3), value = tostring(math.random(100)) }
      local container = { name = "side-" .. math.random(2), image = "side:" .. math.random(9), env = { variable } }
      local patch = patch_of(math.random(4) == 1 and { name = container.name, ["$patch"] = "delete" } or container)
      client:patch("deploy", "ours", patch, { type = "strategic" })
      box:ok { "p.lua", stdin = kube.json.encode(patch) }
      kubectl("patch", "deploy", "theirs", "-p", kube.json.encode(patch))
      assert.same(containers("theirs"), containers("ours"))
      assert.same(containers("theirs"), containers("judged"))
    end
    local denied = box:run { "p.lua", stdin = kube.json.encode(patch_of { name = "main", image = "a:latest" }) }
    expect.exit(denied, 3, "no-latest-tag")
    assert.same(containers("theirs"), containers("judged"))
  end)

  it("loses none of several strategic patches that race under policies, and refuses a stale one", function()
    local box = cluster.sandbox(client, { ["kflua.yaml"] = "policies: { no-latest-tag: true }" })
    box:script [[local client = kf.client()
      local made = client:create { apiVersion = "v1", kind = "ConfigMap", metadata = { name = "raced" } }
      local function patch(body) return client:patch("cm", "raced", body, { type = "strategic" }) end
      kf.map({ "a", "b", "c", "d" }, function(key) patch { data = { [key] = "1" } } end)
      print(select(2, pcall(patch, { metadata = made.metadata, data = { e = "1" } })).kind)]]
    assert.equal("Conflict\n", box:ok({ "p.lua" }).stdout)
    assert.same({ a = "1", b = "1", c = "1", d = "1" }, client:get("cm", "raced").data)
  end)
end)

cluster.describe("node", "kflua.kube, with pods", function()
  lazy_setup(connect)
  lazy_teardown(disconnect)

  it("evicts a pod, unless its budget forbids it", function()
    client:create(tables.merge(pod_template("drained"), { apiVersion = "v1", kind = "Pod" }))
    client:wait("pod", "drained", { condition = "Ready", timeout = 120 })
    local budget = { minAvailable = 1, selector = { matchLabels = { app = "drained" } } }
    client:create { apiVersion = "policy/v1", kind = "PodDisruptionBudget", metadata = { name = "one" }, spec = budget }
    client:wait("pdb", "one", { test = function(live) return live.status.currentHealthy == 1 end, timeout = 120 })
    expect.raises(
      "TooManyRequests",
      "disruption budget",
      require("kflua.task").timeout,
      120,
      client.evict,
      client,
      "drained"
    )
    client:delete("pdb", "one")
    client:evict("drained", { dry_run = true })
    expect.raises("Conflict", "UID", client.evict, client, "drained", { uid = "other" })
    assert.is_nil(client:get("pod", "drained").metadata.deletionTimestamp)
    client:evict("drained", { grace_period = 0 })
    client:wait("pod", "drained", { deleted = true, timeout = 120 })
    expect.raises("NotFound", "drained", client.evict, client, "drained")
  end)

  for _, kind in ipairs { "Deployment", "StatefulSet", "DaemonSet" } do
    it(("waits for a %s's rollout, and names the bad image that holds up the next"):format(kind), function()
      local name = kind:lower()
      local function kubectl_status() return kubectl("rollout", "status", "--watch=false", name, name) end
      client:create(workload(kind, name))
      assert.equal(1, client:wait(kind, name, { rollout = true, timeout = 180 }).status.observedGeneration)
      expect.lacks(kubectl_status(), "Waiting")

      local bad = { { op = "replace", path = "/spec/template/spec/containers/0/image", value = "localhost/absent:1" } }
      client:patch(kind, name, bad)
      local err = shell.eventually("the cause", function()
        local timeout =
          expect.raises("Timeout", name, client.wait, client, kind, name, { rollout = true, timeout = 0.5 })
        return timeout.message:find("ErrImageNeverPull") and timeout
      end)
      expect.contains(err.message, "localhost/absent:1")
      expect.contains(err.message, "to roll out")
      expect.contains(kubectl_status(), "Waiting")
      client:delete(kind, name)
    end)
  end

  it("fails a rollout at its progress deadline, as kubectl does", function()
    client:create(workload("Deployment", "late", { progressDeadlineSeconds = 2 }, "localhost/absent:1"))
    local theirs <close> = start_kubectl("rollout", "status", "deploy/late")
    local err = expect.raises("Failed", "progress deadline", client.wait, client, "deploy", "late", { rollout = true })
    assert.equal("ProgressDeadlineExceeded", err.reason)
    expect.exit(theirs:wait(), 1, "exceeded its progress deadline")
    shell.eventually(
      "the cause",
      function()
        return select(2, pcall(client.wait, client, "deploy", "late", { rollout = true })).message:find(
          "localhost/absent:1"
        )
      end
    )
    local image = "/spec/template/spec/containers/0/image"
    client:patch("deploy", "late", {
      { op = "replace", path = image, value = cluster.BUSYBOX },
      { op = "replace", path = "/spec/progressDeadlineSeconds", value = 600 },
    })
    assert.equal(2, client:wait("deploy", "late", { rollout = true, timeout = 120 }).status.observedGeneration)
    expect.raises("Usage", "rollout is for", client.wait, client, "pod", "a", { rollout = true })
  end)
end)

describe("a rollout's status", function()
  local rollout = require "kflua.kube.rollout"

  local function random_workload(kind, name)
    local object = workload(kind, name, { replicas = math.random(0, 2) })
    object.metadata.generation, object.metadata.namespace = 2, "default"
    object.status = { observedGeneration = math.random(8) == 1 and 1 or 2, updateRevision = "b" }
    object.status.currentRevision = math.random(2) == 1 and "a" or "b"
    for field in
      ("replicas updatedReplicas availableReplicas readyReplicas desiredNumberScheduled updatedNumberScheduled numberAvailable"):gmatch(
        "%S+"
      )
    do
      object.status[field] = ({ nil, 1, 2, 2 })[math.random(4)]
    end
    object.spec.updateStrategy = { type = math.random(8) == 1 and "OnDelete" or "RollingUpdate" }
    if math.random(3) > 1 then object.spec.updateStrategy.rollingUpdate = { partition = math.random(0, 2) } end
    if math.random(8) == 1 then
      object.status.conditions = { { type = "Progressing", status = "False", reason = "ProgressDeadlineExceeded" } }
    end
    return object
  end

  -- No controller would leave such statuses alone, so kubectl reads them from a stand-in.
  local function serve(current)
    local resources = {}
    for i, kind in ipairs { "Deployment", "StatefulSet", "DaemonSet" } do
      resources[i] = { name = kind:lower() .. "s", kind = kind, namespaced = true, verbs = { "get", "list", "watch" } }
    end
    local version = { groupVersion = "apps/v1", version = "v1" }
    local discovery = {
      ["/api"] = { versions = core.list() },
      ["/apis"] = { groups = { { name = "apps", versions = { version }, preferredVersion = version } } },
      ["/apis/apps/v1"] = { groupVersion = "apps/v1", resources = resources },
    }
    return require "spec.support.server"(function(head)
      local path, object = head:match("^GET ([^? ]*)"), current()
      local list = {
        apiVersion = "apps/v1",
        kind = object.kind .. "List",
        metadata = { resourceVersion = "1" },
        items = { object },
      }
      local body = kube.json.encode(discovery[path] or path:find("/it$") and object or list)
      if head:find("watch=true") then body = "" end
      return ("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s"):format(
        #body,
        body
      )
    end)
  end

  cluster.describe("api", "for any counts", function()
    it("is what kubectl says", function()
      local object
      local server <close> = serve(function() return object end)
      local box, seen = shell.sandbox { config = "" }, {}
      math.randomseed(13)
      for i = 1, 45 do
        object = random_workload(({ "Deployment", "StatefulSet", "DaemonSet" })[i % 3 + 1], "it")
        local theirs = box
          :spawn({
            "kubectl",
            "--kubeconfig",
            "config",
            "--server",
            server.url,
            "rollout",
            "status",
            "--watch=false",
            object.kind:lower() .. "s/it",
          })
          :wait()
        local ok, pending = pcall(rollout.pending, object)
        local verdict = not ok and "failed" or pending and "pending" or "complete"
        local expected = theirs.status ~= 0 and "failed"
          or theirs.stdout:find("^[Ww]aiting") and "pending"
          or "complete"
        assert.equal(expected, verdict, theirs.stderr .. kube.json.encode(object))
        seen[verdict] = true
      end
      assert.same(tables.set "failed pending complete", seen)
    end)
  end)
end)
