local backends = require "spec.support.backends"
local expect = require "spec.support.expect"
local kf = require "kflua"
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
    expect.contains(said, "b: runs again, because its image, command, env or files have changed")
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
    local header = world.client:patch("cm", "kflua-future", { data = { format = "2" } })
    expect.exit(box:run { "--run-id", "future", "p.lua" }, 2, "has format 2, which needs a newer kflua")
    assert.same(header, world.client:get("cm", "kflua-future"))
    assert.equal(kf.json.encode(header.data.holder), "null")
  end)
end)
