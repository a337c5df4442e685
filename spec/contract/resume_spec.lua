local backends = require "spec.support.backends"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

backends("node", "a resumed run", function(world)
  --- Runs the box's script as the run `id`, and gives what its jobs noted this time, sorted.
  local function ran(box, id, status, ...)
    local before = #(world.read(id, "log") or "")
    local result = expect.exit(box:run { "--run-id", id, "p.lua", ... }, status)
    local words = {}
    for word in (world.read(id, "log") or ""):sub(before + 1):gmatch("%S+") do
      words[#words + 1] = word
    end
    table.sort(words)
    return table.concat(words, " "), result.stderr, result.stdout
  end

  it("runs only an item that was appended", function()
    local box = world.sandbox():script [[
      local p = kf.params { items = { "a", "b" } }
      print(#kf.array({ name = "each", items = p.items, command = "echo {{item}} >>{{workspace}}/log" }):wait().items)]]
    assert.equal("a b", (ran(box, "append", 0)))
    local log, said, printed = ran(box, "append", 0, "--items", "a,b,c")
    assert.same({ "c", "3\n" }, { log, printed })
    expect.contains(said, "each: 2 of 3 items adopted")
    log, said, printed = ran(box, "append", 0)
    assert.same({ "", "3\n" }, { log, printed })
    expect.contains(said, "each: adopted; it had succeeded")
  end)

  it("runs only what had failed when memory is raised", function()
    local box = world.sandbox():script [[
      kf.defaults { memory = kf.params({ memory = "32Mi" }).memory }
      kf.job { name = "first", command = "echo first >>{{workspace}}/log" }:wait()
      kf.array { name = "each", size = 2, parallelism = 1, command = "echo {{index}} >>{{workspace}}/log; test {{index}}$KFLUA_ATTEMPT != 11" }:wait()]]
    assert.equal("0 1 first", (ran(box, "memory", 1)))
    local log, said = ran(box, "memory", 0, "--memory", "64Mi")
    assert.equal("1", log)
    expect.contains(said, "each: runs again, because it had failed")
  end)

  it("runs an edited step and its dependants, and no other", function()
    local box = world.sandbox { ["b.sh"] = "echo b >>$KFLUA_WORKSPACE/log" }
    box:script [[
      local function job(name) return kf.job { name = name, command = "echo " .. name .. " >>{{workspace}}/log" } end
      local free = job("free")
      kf.map({ 1, 2 }, function(i)
        if i == 1 then kf.job { name = "b", files = { "b.sh" }, command = "sh b.sh" }:wait() end
        job("item" .. i):wait()
      end)
      job("last"):wait()]]
    assert.equal("b free item1 item2 last", (ran(box, "edit", 0)))
    box:write("b.sh", "echo B >>$KFLUA_WORKSPACE/log")
    local log, said = ran(box, "edit", 0)
    assert.equal("B item1 last", log)
    expect.contains(said, "b: runs again, because the file b.sh has changed")
    expect.contains(said, "item1: runs again, because b has")
  end)

  it("repeats neither a race nor a side effect", function()
    local box = world.sandbox():script [[
      print(kf.once("stamp", function() io.stderr:write("side effect\n") return kf.time.now(), nil, { a = kf.list {} } end) // 1e-6)
      local slow = kf.job { name = "slow", command = "trap exit TERM; test $KFLUA_ATTEMPT = 1 || echo again >>{{workspace}}/log; sleep 600 & wait" }
      print((select(2, kf.any { slow, kf.job { name = "quick", command = "echo quick >>{{workspace}}/log" } })))]]
    local _, said, printed = ran(box, "race", 0)
    expect.contains(said, "side effect")
    local log, said_again, printed_again = ran(box, "race", 0)
    assert.same({ "", printed }, { log, printed_again })
    expect.lacks(said_again, "side effect")
    assert.same(
      { "Cancelled", "Succeeded" },
      tables.map(box:json({ "get", "race" }).steps, function(step) return step.state end)
    )
  end)

  it("runs a group again when its workers have changed, and says so", function()
    local box = world.sandbox():script [[
      kf.pytorch({ name = "train", workers = kf.params({ n = 1 }).n, command = "echo $RANK >>{{workspace}}/log" }):wait()]]
    assert.equal("0", (ran(box, "workers", 0)))
    local log, said = ran(box, "workers", 0, "--n", "2")
    assert.equal("0 1", log)
    expect.contains(said, "train: runs again, because the number of workers has changed")
  end)

  it("runs a step again after an edit that was killed and taken back, once the edit has stopped", function()
    local box = world.sandbox():script [[
      local v = kf.params({ v = "A" }).v
      local last_words = "trap 'sleep 2; echo late >{{workspace}}/d; exit' TERM; "
      local command = last_words .. "echo $V >{{workspace}}/d; test $V = A || { sleep 600 & wait; }"
      kf.job({ name = "prep", env = { V = v }, command = command }):wait()]]
    ran(box, "revert", 0)
    local driver <close> = box:start { "--run-id", "revert", "p.lua", "--v", "B" }
    shell.eventually("the edit to write", function() return world.read("revert", "d") == "B\n" end)
    driver:signal("KILL")
    driver:wait()
    local _, said = ran(box, "revert", 0, "--v", "A")
    expect.contains(said, "prep: runs again, because the variable V has changed")
    for _, pod in ipairs(world.client:list("pods", { selector = "kflua/run=revert" })) do
      local is_edit = tables.named(pod.spec.containers[1].env, "V").value == "B"
      assert.is_false(is_edit and pod.status.phase == "Running")
    end
    assert.equal("A\n", world.read("revert", "d"))
  end)

  it("refuses a record whose last segment is missing, leaves it alone, and can delete it", function()
    local box = world.sandbox():script [[kf.once("mail", function() print("sent") end)]]
    ran(box, "torn", 0)
    for _, segment in ipairs(world.client:list("cm", { selector = "kflua/run=torn,kflua/record=segment" })) do
      world.client:delete("cm", segment.metadata.name)
    end
    for _ = 1, 2 do
      local _, said, printed = ran(box, "torn", 2)
      expect.contains(said, "is damaged")
      assert.same({ "", "Succeeded" }, { printed, world.client:get("cm", "kflua-torn").data.state })
    end
    box:ok { "delete", "torn" }
  end)

  it("notices that its workspace is not the one that it had", function()
    local box = world.sandbox():script [[kf.job({ name = "a", command = "echo a >>{{workspace}}/log" }):wait()]]
    ran(box, "moved", 0)
    if world.name == "local" then
      core.fs.remove(world.workspace("moved"))
      local log, said = ran(box, "moved", 0)
      assert.equal("a", log)
      return expect.contains(said, "a: runs again, because the workspace that it ran in is gone")
    end
    expect.exit(box:run { "--run-id", "moved", "--workspace", "other", "p.lua" }, 2, "is in the claim workspace")

    -- The steps mount nothing, so the claim needs no volume.
    local claim = { apiVersion = "v1", kind = "PersistentVolumeClaim", metadata = { name = "anew" } }
    claim.spec = { accessModes = { "ReadWriteOnce" }, resources = { requests = { storage = "1Mi" } } }
    local words = { "--run-id", "anew", "--workspace", "anew", "p.lua" }
    box:script [[kf.array({ name = "none", size = 0, command = "true" }):wait()]]
    world.client:create(claim)
    box:ok(words)
    expect.contains(box:ok(words).stderr, "none: adopted")
    world.client:delete("pvc", "anew")
    world.client:wait("pvc", "anew", { deleted = true })
    expect.exit(box:run(words), 2, "is gone with the claim anew")
    world.client:create(claim)
    expect.contains(box:ok(words).stderr, "none: runs again, because the workspace that it ran in is gone")
  end)

  it("is found by --resume, which refuses what it cannot find", function()
    local box = world.sandbox { ["latest.lua"] = 'local kf = require "kflua" print(kf.once("id", kf.run_id))' }
    expect.exit(box:run { "--resume", "latest.lua" }, 2, "there is no run of latest.lua to resume")
    expect.exit(box:run { "--resume=nope", "latest.lua" }, 2, "there is no run nope to resume")
    local first, second = box:ok({ "latest.lua" }).stdout, box:ok({ "latest.lua" }).stdout
    assert.are_not.equal(first, second)
    assert.equal(second, box:ok({ "latest.lua", "--resume" }).stdout)
  end)

  it("writes nothing for a script that only reads", function()
    local box = world.sandbox():script [[kf.client():list("pods")]]
    box:ok { "--run-id", "reader", "p.lua" }
    assert.same({}, world.client:list("cm", { selector = "kflua/run=reader" }))
  end)

  it("refuses a record of a later format, and leaves it alone", function()
    local box = world.sandbox():script [[kf.once("a", os.time)]]
    box:ok { "--run-id", "future", "p.lua" }
    local header = world.client:patch("cm", "kflua-future", { data = { format = "3" } })
    expect.exit(box:run { "--run-id", "future", "p.lua" }, 2, "has format 3, which needs a newer kflua")
    assert.same(header, world.client:get("cm", "kflua-future"))
    assert.equal(kf.json.encode(header.data.holder), "null")
  end)
end)
