-- client:request, and waits and deletes by selector, on both backends.
local backends = require "spec.support.backends"
local expect = require "spec.support.expect"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local function config_map(name, labels, data)
  return { apiVersion = "v1", kind = "ConfigMap", metadata = { name = name, labels = labels }, data = data }
end

local function names(objects)
  return tables.map(objects, function(object) return object.metadata.name end)
end

backends("api", "client:request", function(world)
  local client, maps
  before_each(function()
    client = world.client
    maps = ("/api/v1/namespaces/%s/configmaps"):format(client.namespace)
  end)

  it("creates, reads, lists, patches, replaces and deletes", function()
    local one = maps .. "/one"
    local made = client:request { method = "post", path = maps, body = '{"metadata": {"name": "one"}}' }
    assert.same(made, client:request { path = one })
    local list = client:request { path = maps .. "?fieldSelector=metadata.name%3Done", query = { limit = 5 } }
    assert.same({ "ConfigMapList", { "one" } }, { list.kind, names(list.items) })
    assert.same({ a = "1" }, client:request({ method = "PATCH", path = one, body = { data = { a = "1" } } }).data)
    local move = { { op = "move", from = "/data/a", path = "/data/b" } }
    assert.same({ b = "1" }, client:request({ method = "PATCH", path = one, body = move }).data)
    local yaml = { body = "{metadata: {name: one}, data: {c: x}}", content_type = "application/yaml" }
    assert.same({ c = "x" }, client:request(tables.merge(yaml, { method = "PUT", path = one })).data)
    client:request { method = "DELETE", path = one .. "?dryRun=All", body = { gracePeriodSeconds = 0 } }
    assert.is_true(client:exists("cm", "one"))
    client:request { method = "DELETE", path = one }
    expect.raises("NotFound", "one", client.request, client, { path = one })
  end)

  it("names what is wrong with a call, and deletes nothing for an empty name", function()
    client:create(config_map("kept"))
    for problem, call in pairs {
      ["needs a path"] = {},
      ["begin with a /"] = { path = "http://127.0.0.1:1/api" },
      ["'..' segment"] = { path = maps .. "/%2e%2e/pods" },
      ["two hex digits"] = { path = "/100%" },
      ["the method must be"] = { method = "FETCH", path = maps },
      ["use client:watch"] = { path = maps .. "?watch=1" },
      ["limit twice"] = { path = maps .. "?limit=1", query = { limit = 2 } },
      ["needs a body"] = { method = "POST", path = maps },
      ["a media type"] = { method = "POST", path = maps, body = "{}", content_type = "a/b\r\nX: y" },
      ["DELETE is empty"] = { method = "DELETE", path = maps .. "/" },
      ["selector of a DELETE"] = { method = "DELETE", path = maps, query = { labelSelector = "" } },
    } do
      expect.raises("Usage", problem, client.request, client, call)
    end
    expect.raises(
      "BadRequest",
      "kind is Pod",
      client.request,
      client,
      { method = "POST", path = maps, body = { kind = "Pod" } }
    )
    assert.is_true(client:exists("cm", "kept"))
  end)

  it("is judged by policies, however the path is spelt", function()
    client:create(config_map("judged"))
    local box = world.sandbox {
      ["no-b.lua"] = [[return { validate = function(o, ctx)
        if o.kind == "ConfigMap" and (o.data or {}).b then ctx:deny("no b") end end }]],
    }
    box:script [[local client = kf.client()
      local maps = "/api/v1/namespaces/" .. client.namespace .. "/configmaps"
      local function try(method, path, name, type)
        local body = { metadata = { name = name }, data = { b = "1" } }
        local call = { method = method, path = path, body = kf.json.encode(body), content_type = type }
        io.write(select(2, pcall(client.request, client, call)).kind, " ")
      end
      for _, path in ipairs { maps, maps .. "/", maps .. "?pretty=1", (maps:gsub("api", "%%61pi")), (maps:gsub("/c", "%%2Fc")) } do
        try("POST", path, "bad")
      end
      try("put", maps .. "/judged", "judged") try("PATCH", maps .. "/judged/")
      try("PATCH", maps .. "/bad?fieldManager=x", "bad", "Application/Apply-Patch+YAML; charset=utf-8")
      for _, path in ipairs { "/" .. maps, "/x/.." .. maps, maps .. "/.", maps .. "#" } do try("POST", path, "bad") end]]
    assert.equal(("Denied "):rep(8) .. ("Usage "):rep(4), box:ok({ "--policy", "no-b.lua", "p.lua" }).stdout)
    assert.is_false(client:exists("cm", "bad"))
    assert.is_nil(client:get("cm", "judged").data)
  end)

  it("is held back by a dry run, as is a delete by selector", function()
    local before = client:create(config_map("still", { still = "yes" }))
    local result = world
      .sandbox()
      :script([[local client = kf.client()
      local maps = "/api/v1/namespaces/" .. client.namespace .. "/configmaps"
      client:request { method = "POST", path = maps, body = { metadata = { name = "shown" } } }
      client:request { method = "PATCH", path = maps .. "/still", body = { data = { a = "1" } } }
      client:request { method = "DELETE", path = maps .. "/still" }
      client:request { method = "DELETE", path = maps .. "/still?dryRun=All", body = { dryRun = {} } }
      client:delete("cm", nil, { selector = "still" })
      if not client.is_local then
        client:request { method = "DELETE", path = maps }
        client:request { method = "DELETE", path = maps .. "?dryRun=All", body = "{}" }
        client:patch("cm", "still", { data = { a = "1" } }, { type = "strategic" })
      end]])
      :ok { "--dry-run", "p.lua" }
    expect.contains(result.stdout, "name: shown")
    assert.is_false(client:exists("cm", "shown"))
    assert.same(before, client:get("cm", "still"))
  end)

  it("a patch has the type that it is said to have", function()
    client:create(config_map("typed"))
    assert.same({ a = "1" }, client:patch("cm", "typed", { data = { a = "1" } }, { type = "merge" }).data)
    assert.same({ a = "1" }, client:patch("cm", "typed", {}, { type = "json" }).data)
    expect.raises("Usage", "is a list", client.patch, client, "cm", "typed", { data = {} }, { type = "json" })
    expect.raises("Usage", "is a list", client.patch, client, "cm", "typed", { {} }, { type = "strategic" })
  end)

  if world.name == "local" then
    it("what takes a cluster is refused by name", function()
      expect.raises("UnknownKind", "does not serve GET /version", client.request, client, { path = "/version" })
      expect.raises("UnknownKind", "strategic", client.patch, client, "cm", "a", { data = {} }, { type = "strategic" })
      expect.raises("UnknownKind", "pods/eviction", client.evict, client, "a")
      expect.raises("UnknownKind", "deployments", client.wait, client, "deploy", "a", { rollout = true })
    end)
  end
end)

backends("api", "a selector", function(world)
  local client
  before_each(function() client = world.client end)

  local function is_up(map) return tables.dig(map, "data", "up") end

  it("deletes what it matches, and never everything", function()
    for name, group in pairs { a = "x", b = "x", c = "y" } do
      client:create(config_map(name, { group = group }))
    end
    for _, empty in ipairs { "", " ", ",", {} } do
      expect.raises("Usage", "is empty", client.delete, client, "cm", nil, { selector = empty })
      expect.raises("Usage", "is empty", client.delete, client, "cm", nil, { field_selector = empty })
    end
    expect.raises("Usage", "the name", client.delete, client, "cm", nil, {})
    local misspelt = { field_selector = "metadata.nmae!=c" }
    expect.raises("BadRequest", "metadata.nmae", client.delete, client, "cm", nil, misspelt)
    expect.raises("Usage", "not both", client.delete, client, "cm", "c", { selector = "group=x" })
    assert.same({ "a", "b", "c" }, names(client:delete("cm", nil, { selector = "group", dry_run = true })))
    assert.same({ "a", "b" }, names(client:delete("cm", nil, { selector = { group = "x" } })))
    assert.same({}, client:delete("cm", nil, { selector = { group = "x" } }))
    assert.same({ "c" }, names(client:list("cm", { selector = "group" })))
  end)

  it("waits for all that it matches", function()
    client:create(config_map("first", { set = "w" }, { up = "1" }))
    client:create(config_map("second", { set = "w" }))
    local function patch_when_seen(map)
      if not is_up(map) then kf.spawn(client.patch, client, "cm", "second", { data = { up = "2" } }) end
      return is_up(map)
    end
    expect.raises("Timeout", "", client.wait, client, "cm", nil, { selector = "set=w", test = is_up, timeout = 0.3 })
    local maps = client:wait("cm", nil, { selector = "set=w", test = patch_when_seen, timeout = 120 })
    assert.same({ "1", "2" }, tables.map(maps, is_up))
    local deleting = kf.spawn(client.delete, client, "cm", nil, { selector = "set=w" })
    assert.is_nil(client:wait("cm", nil, { selector = "set=w", deleted = true, timeout = 120 }))
    assert.same({}, client:list("cm", { selector = "set=w" }))
    deleting:wait()
  end)

  it("that matches nothing ends only a wait for deletion well", function()
    expect.raises(
      "NotFound",
      "no configmaps matching 'late'",
      client.wait,
      client,
      "cm",
      nil,
      { selector = "late", test = is_up }
    )
    assert.is_nil(client:wait("cm", nil, { selector = "late", deleted = true }))
    local options = { selector = "late", test = is_up, appear = true, timeout = 0.2 }
    expect.raises("Timeout", "matching 'late'", client.wait, client, "cm", nil, options)
    local waiting = kf.spawn(client.wait, client, "cm", nil, tables.merge(options, { timeout = 120 }))
    client:create(config_map("late", { late = "yes" }, { up = "1" }))
    assert.same({ "late" }, names(waiting:wait()))
  end)
end)
