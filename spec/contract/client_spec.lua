-- What both backends promise at the seam.
local backends = require "spec.support.backends"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local function config_map(name, data, labels)
  return { apiVersion = "v1", kind = "ConfigMap", metadata = { name = name, labels = labels }, data = data }
end

local function names(objects)
  return tables.map(objects, function(object) return object.metadata.name end)
end

backends("api", "the client", function(world)
  local client
  before_each(function() client = world.client end)

  it("creates, reads and deletes, with the server's reasons", function()
    local made = client:create(config_map("one", { a = "1" }))
    assert.same(made, client:get("cm", "one"))
    expect.raises("AlreadyExists", '"one" already exists', client.create, client, config_map("one"))
    expect.raises("Invalid", "metadata.name", client.create, client, config_map("Not Valid"))
    expect.raises("Conflict", "precondition", client.delete, client, "cm", "one", { uid = "other" })
    client:delete("ConfigMap", "one", { dry_run = true })
    assert.is_true(client:exists("configmap", "one"))
    client:delete("configmaps", "one", { uid = made.metadata.uid })
    assert.is_false(client:exists("cm", "one"))
    assert.equal(404, expect.raises("NotFound", '"one" not found', client.get, client, "cm", "one").status)
  end)

  it("refuses a name that is a path, and a kind that it does not know", function()
    expect.raises("Invalid", "cannot be a name", client.get, client, "cm", "../pods/x")
    expect.raises("UnknownKind", "(did you mean 'configmaps'?)", client.list, client, "confgmaps")
  end)

  it("updates, patches and applies, and refuses a stale version", function()
    local first = client:create(config_map("two", { a = "1" }))
    assert.equal(first.metadata.resourceVersion, client:update(first).metadata.resourceVersion)
    assert.same({ b = "2" }, client:patch("cm", "two", { data = { a = kf.null, b = "2" } }).data)
    expect.raises("Conflict", "modified", client.update, client, first)
    expect.raises(
      "Conflict",
      "modified",
      client.patch,
      client,
      "cm",
      "two",
      { metadata = first.metadata, data = { c = "3" } }
    )
    assert.same({ c = "2" }, client:patch("cm", "two", { { op = "move", from = "/data/b", path = "/data/c" } }).data)
    expect.raises("Invalid", "", client.patch, client, "cm", "two", { { op = "test", path = "/data/c", value = "no" } })
    assert.same({ c = "2", d = "4" }, client:apply(config_map("two", { d = "4" })).data)
    client:create(config_map("dry"), { dry_run = true })
    assert.is_false(client:exists("cm", "dry"))
  end)

  it("lists by selector, across pages", function()
    for i = 1, 7 do
      client:create(config_map("page-" .. i, nil, { page = "yes", odd = i % 2 == 1 and "yes" or nil, n = tostring(i) }))
    end
    assert.same(
      { "page-1", "page-3", "page-5", "page-7" },
      names(client:list("cm", { selector = { odd = "yes" }, page_size = 3 }))
    )
    assert.same({ "page-2" }, names(client:list("cm", { selector = "page,!odd,n in (1, 2, 4),n!=4" })))
    assert.same({ "page-6" }, names(client:list("cm", { field_selector = "metadata.name=page-6" })))
    local kinds = {}
    for object in client:each("cm", { selector = "page=yes", page_size = 2 }) do
      kinds[#kinds + 1] = object.kind
    end
    assert.equal(("ConfigMap"):rep(7), table.concat(kinds))
  end)

  it("watches what is there and what changes", function()
    client:create(config_map("old", nil, { watched = "yes" }))
    local seen = {}
    for event in client:watch("cm", { selector = "watched" }) do
      seen[#seen + 1] = event.type .. " " .. event.object.metadata.name
      if #seen == 1 then
        client:create(config_map("unrelated"))
        client:create(config_map("new", nil, { watched = "yes" }))
        client:patch("cm", "new", { data = { a = "1" } })
        client:patch("cm", "old", { metadata = { labels = kf.null } })
        client:delete("cm", "new")
      end
      if #seen == 5 then break end
    end
    assert.same({ "ADDED old", "ADDED new", "MODIFIED new", "DELETED old", "DELETED new" }, seen)
  end)

  it("serves 100 waits from one watch", function()
    local watches, backend, looked = 0, client.backend, 0
    local counted = require("kflua.kube.client").new(require("kflua.kube.overlay")(backend, {
      watch = function(_, request)
        watches = watches + 1
        return backend:watch(request)
      end,
    }))
    local waits = {}
    for i = 1, 100 do
      client:create(config_map("wait-" .. i))
    end
    for i = 1, 100 do
      local function test(object)
        looked = looked + 1
        return object.data
      end
      waits[i] = kf.spawn(counted.wait, counted, "cm", "wait-" .. i, { test = test })
    end
    require("spec.support.shell").eventually("the waits to begin", function() return looked >= 100 end)
    for i = 1, 100 do
      client:patch("cm", "wait-" .. i, { data = { n = tostring(i) } })
    end
    assert.equal("100", kf.all(waits)[100].data.n)
    assert.equal(1, watches)
  end)

  it("ends a wait that can no longer succeed", function()
    expect.raises("NotFound", "does not exist", client.wait, client, "cm", "absent", { condition = "Ready" })
    assert.is_nil(client:wait("cm", "absent", { deleted = true }))
    client:create(config_map("doomed"))
    expect.raises(
      "Timeout",
      "ConfigMap doomed to be Ready",
      client.wait,
      client,
      "cm",
      "doomed",
      { condition = "Ready", timeout = 0.05 }
    )
    local function delete() return client:exists("cm", "doomed") and not client:delete("cm", "doomed") end
    expect.raises("NotFound", "was deleted", client.wait, client, "cm", "doomed", { test = delete })
  end)

  it("deletes what an object owns", function()
    local function create_owned(name, owner)
      local owned, metadata = config_map(name), owner.metadata
      owned.metadata.ownerReferences =
        { { apiVersion = "v1", kind = "ConfigMap", name = metadata.name, uid = metadata.uid } }
      return client:create(owned)
    end
    -- The local backend finds owners by a scan, then by its journal, and by a scan again once that has moved on.
    for round, filler in ipairs { 0, 0, world.name == "local" and 40 or 0 } do
      local owner, freed = client:create(config_map("owner")), "freed-" .. round
      create_owned("grandchild", create_owned("child", owner))
      create_owned(freed, owner)
      client:patch("cm", freed, { metadata = { ownerReferences = kf.null } })
      for i = 1, filler do
        client:apply(config_map("filler", { a = ("x"):rep(450000) .. i }))
      end
      client:delete("cm", "owner")
      for _, name in ipairs { "child", "grandchild" } do
        client:wait("cm", name, { deleted = true, timeout = 120 })
      end
      assert.is_true(client:exists("cm", freed))
    end
  end)

  it("answers a watch from too long ago with Expired", function()
    -- A young server still has all the history of a built-in kind. A new kind's begins with its CRD.
    if world.name == "cluster" then require("spec.support.cluster").define("example.org", "Relic") end
    local backend = client.backend
    local resource =
      require("kflua.kube.resources").by_name(backend, world.name == "local" and "configmaps" or "relics")
    for i = 1, world.name == "local" and 20 or 0 do
      client:apply(config_map("large", { a = core.random_hex(1):rep(450000) .. i }))
    end
    expect.raises("Expired", "too old", function()
      local stream <close> =
        backend:watch { resource = resource, namespace = client.namespace, query = { resourceVersion = "1" } }
      stream:next()
    end)
  end)
end)

backends("node", "Jobs", function(world)
  local function job(name, script, spec)
    local container =
      { name = "c", image = "localhost/busybox:1", command = { "sh", "-c", script }, args = {}, resources = {} }
    local template = { metadata = { labels = {} }, spec = { restartPolicy = "Never", containers = { container } } }
    return world.client:create {
      apiVersion = "batch/v1",
      kind = "Job",
      metadata = { name = name },
      spec = tables.merge(spec, { template = template }),
    }
  end

  it("run their indexes, whose logs can be followed", function()
    local client = world.client
    job(
      "indexed",
      "echo first; echo index $JOB_COMPLETION_INDEX",
      { completions = 2, parallelism = 2, completionMode = "Indexed" }
    )
    assert.equal(2, client:wait("jobs.batch", "indexed", { condition = "Complete", timeout = 120 }).status.succeeded)
    local pod, lines = client:list("pods", { selector = "job-name=indexed" })[2].metadata.name, {}
    for line in client:logs(pod, { follow = true }) do
      lines[#lines + 1] = line
    end
    assert.same({ "first", "index 1" }, lines)
    assert.equal("index 1\n", client:logs(pod, { tail = 1 }))
  end)

  it("fail a wait at once when they fail", function()
    job("failing", "exit 1", { backoffLimit = 0 })
    expect.raises(
      "Failed",
      "has failed, and will never be Complete (BackoffLimitExceeded",
      world.client.wait,
      world.client,
      "job",
      "failing",
      { condition = "Complete" }
    )
  end)
end)
