local backends = require "spec.support.backends"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local tables = require "kflua.base.tables"

-- kf.once gives it a record, with no pod to wait for.
local PIPELINE = 'local kf = require "kflua" local p = kf.params { data = "none" } kf.once("a", os.time) print(p.data)'

local function ids(list)
  local found = tables.map(list, function(each) return each.id or each.name end)
  table.sort(found)
  return found
end

backends("api", "a run's owner and project", function(world)
  local box, script

  before_each(function()
    script = ("p%s.lua"):format(core.random_hex(3))
    box = world.sandbox { ["cats/" .. script] = PIPELINE, ["dogs/" .. script] = PIPELINE }
    box.env.USER, box.env.SUDO_USER, box.env.XDG_STATE_HOME = "root", "", ""
  end)

  local function start(project, data, env)
    local id = data .. "-" .. core.random_hex(3)
    box:ok { "--run-id", id, project .. "/" .. script, "--data", data, env = env }
    return id
  end

  local function resume(path, env) return box:run { "--resume", path, env = env } end

  it("keep --resume to this script, by whatever path it is reached", function()
    local cats = start("cats", "cats")
    local refusal = expect.exit(resume("dogs/" .. script), 2, "--resume=" .. cats)
    expect.contains(refusal.stderr, "started by you from " .. core.fs.real_path(box.path) .. "/cats/" .. script)
    start("dogs", "dogs")
    expect.exit(box:spawn({ "sh", "-c", 'ln -s cats link; ln -s "cats/$0" other.lua', script }):wait(), 0)
    for _, path in ipairs { "cats/" .. script, box.path .. "/dogs/../link/" .. script, "other.lua" } do
      assert.equal("cats\n", resume(path).stdout)
    end
    box:write(
      "dogs/run.lua",
      ('local kf = require "kflua" kf.run(kf.json.decode [[%s]], loadfile "cats/%s")'):format(
        kf.json.encode(tables.merge(world.options, { resume = true, script = "cats/" .. script })),
        script
      )
    )
    assert.equal("cats\n", box:ok({ "dogs/run.lua" }).stdout)
  end)

  it("keep --resume to this person, and let an id take any run", function()
    local mine = start("cats", "mine")
    local others = { { HOME = box.path .. "/other-home" }, { USER = "other" }, { SUDO_USER = "other" } }
    for _, env in ipairs(others) do
      expect.exit(resume("cats/" .. script, env), 2, "--resume=" .. mine)
    end
    local theirs = start("cats", "theirs", others[1])
    assert.equal("mine\n", resume("cats/" .. script).stdout)
    assert.same({ mine }, ids(box:json { "list", "--mine" }))
    assert.matches("^root@", box:json({ "get", theirs }).user)
    expect.contains(box:ok({ "list" }).stdout, "root@")
    local taken = expect.exit(box:run { "--resume=" .. theirs, "dogs/" .. script }, 0, "started by another root@")
    assert.equal("theirs\n", taken.stdout)
  end)

  it("tell apart two machines that have the same names and paths", function()
    local first = start("cats", "first")
    core.fs.remove(box.env.HOME .. "/.local")
    expect.exit(resume("cats/" .. script), 2, first)
  end)

  it("follow the setting `user` to any home", function()
    start("cats", "named", { KFLUA_USER = "team" })
    assert.equal("named\n", resume("cats/" .. script, { KFLUA_USER = "team", HOME = "/nonexistent" }).stdout)
    expect.exit(resume("cats/" .. script), 2, "started by team")
  end)

  it("hold where the home cannot be written", function()
    local env = { HOME = box:write("a-file", "") }
    start("cats", "homeless", env)
    assert.equal("homeless\n", resume("cats/" .. script, env).stdout)
  end)

  it("bound what cleanup takes with --mine, and what --keep counts", function()
    local old, new = start("cats", "old"), start("cats", "new")
    local dogs, theirs = start("dogs", "dogs"), start("cats", "theirs", { USER = "other" })
    assert.same({ dogs, new, old }, ids(box:json { "prune", "--since", "0s", "--mine" }))
    local doomed = tables.set(table.concat(ids(box:json { "cleanup", "--older-than", "0s", "--keep", "1" }), " "))
    assert.same({ true }, { doomed[old], doomed[new], doomed[dogs], doomed[theirs] })
  end)

  if world.name == "local" then
    it("keep a run that is named after a manifest from another's submit", function()
      local words = { "submit", "pytorchjob", "--name", "mnist", "--image", "x", "--via", "jobs", "true" }
      box:ok(words)
      expect.exit(box:run(words), 0, "adopted")
      words.env = { USER = "other" }
      expect.exit(box:run(words), 2, "--resume=mnist takes that run over")
      table.insert(words, 1, "--resume=mnist")
      expect.exit(box:run(words), 0, "taking it over")
    end)
    return
  end

  it("tell apart two logins of the cluster on one account", function()
    local client, config = world.client, kf.yaml.decode(core.fs.read(world.options.kubeconfig))
    local rbac, name = "rbac.authorization.k8s.io", { name = "default" }
    client:create {
      apiVersion = rbac .. "/v1",
      kind = "RoleBinding",
      metadata = name,
      roleRef = { apiGroup = rbac, kind = "ClusterRole", name = "cluster-admin" },
      subjects = { { kind = "ServiceAccount", name = "default", namespace = client.namespace } },
    }
    local request = { apiVersion = "authentication.k8s.io/v1", kind = "TokenRequest", metadata = name, spec = {} }
    local token = client:create(request, { subresource = "token" }).status.token
    local cluster = config.clusters[1].cluster
    if cluster["certificate-authority"] then
      local files = require "kflua.base.files"
      cluster["certificate-authority"] =
        files.resolve(files.folder_of(world.options.kubeconfig), cluster["certificate-authority"])
    end
    for _, user in ipairs(config.users) do
      user.user = { token = token }
    end
    local mine, other = start("cats", "mine"), box:write("other.yaml", kf.yaml.encode(config))
    require("spec.support.shell").eventually(
      "the binding",
      function() return box:run({ "--kubeconfig", other, "list" }).status == 0 end
    )
    expect.exit(box:run { "--kubeconfig", other, "--resume", "cats/" .. script }, 2, "--resume=" .. mine)
  end)

  it("keep a schedule from another project's of the same name", function()
    local function schedule(project, ...)
      local words = { "--schedule", "0 0 29 2 *", "--driver-image", "x", "--driver-account", "default", ... }
      return box:run(tables.append(words, { project .. "/" .. script }))
    end
    local name = expect.exit(schedule("cats"), 0).stdout:match("%S+")
    expect.exit(schedule("cats"), 0)
    expect.exit(schedule("dogs"), 2, "--run-id gives yours another name")
    expect.exit(schedule("dogs", "--run-id", name), 0, "replacing it")
  end)
end)
