-- Kills the driver at random moments, resuming each time. KFLUA_TEST_KILLS sets how many kills, on each backend.
local backends = require "spec.support.backends"
local core = require "kflua.core"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local SCRIPT = [[
  local function job(name, n)
    return kf.job { name = name, env = { N = n }, command = "echo $KFLUA_STEP $KFLUA_ATTEMPT >>{{workspace}}/log; sleep 0.02; echo $((N + 1)) >$KFLUA_OUTPUT" }
  end
  local seed = job("seed", 2):wait().outputs
  local array = kf.array {
    name = "array", size = seed + 1, parallelism = 3, retries = 1,
    command = [=[echo array/{{index}} $KFLUA_ATTEMPT >>{{workspace}}/log; sleep 0.02
      test {{index}}$KFLUA_ATTEMPT != 11 && echo $(({{index}} * 10)) >$KFLUA_OUTPUT]=],
  }:wait()
  local mapped = kf.map({ array.outputs[2], array.outputs[4] }, function(n) return job("map" .. n, n):wait().outputs end)
  print(kf.json.encode { seed, array.outputs, mapped, job("sum", mapped[1] + mapped[2]):wait().outputs })
]]
local UNDISTURBED = "[3,[0,10,20,30],[11,31],43]\n"

backends("node", "a run that is killed again and again", function(world)
  --- Adds each unit whose success the backend has stored, in a pod or in the record, with the attempt that had it.
  local function note_successes(id, stored)
    local function note(step, index, attempt)
      local unit = step .. (index and "/" .. index or "")
      stored[unit] = math.min(stored[unit] or math.huge, tonumber(attempt))
    end
    for _, pod in ipairs(world.client:list("pods", { selector = "kflua/run=" .. id })) do
      local labels = pod.metadata.labels
      if pod.status.phase == "Succeeded" then
        note(labels["kflua/step"], labels["kflua/index"], labels["kflua/attempt"])
      end
    end
    for _, segment in ipairs(world.client:list("cm", { selector = "kflua/record=segment,kflua/run=" .. id })) do
      for line in
        table.concat(tables.map(core.keys(segment.data), function(key) return segment.data[key] end)):gmatch("[^\n]+")
      do
        local entry = kf.json.decode(line)
        if entry.type == "attempt" and entry.result.state == "Succeeded" then
          note(entry.step, entry.index, entry.number)
        end
      end
    end
  end

  --- Returns the number of kills that it took.
  local function survive(seed)
    math.randomseed(seed)
    local box, id, stored, kills = world.sandbox():script(SCRIPT), "kill-" .. seed, {}, 0
    local longest = world.name == "local" and 0.08 or 3
    local result
    repeat
      local driver <close> = box:start { "--run-id", id, "p.lua" }
      kf.sleep(math.random() * longest * (1 + kills / 10)) -- ever longer, so that a slow machine gets there too
      driver:signal("KILL")
      result = driver:wait()
      assert(result.status == 0 or result.status == 137, result.stderr)
      kills = kills + (result.status == 137 and 1 or 0)
      note_successes(id, stored)
    until result.status == 0
    assert.equal(UNDISTURBED, result.stdout)

    local seen = {}
    for unit, attempt in world.read(id, "log"):gmatch("(%S+) (%d+)") do
      assert(
        tonumber(attempt) <= stored[unit],
        ("seed %d: %s ran again after attempt %d had succeeded"):format(seed, unit, stored[unit])
      )
      assert(not seen[unit .. " " .. attempt], ("seed %d: attempt %s of %s ran twice"):format(seed, attempt, unit))
      seen[unit .. " " .. attempt] = true
    end
    -- A pod's phase lags behind its container, by which the run goes.
    require("spec.support.shell").eventually(
      ("seed %d to leave only the pods that it should keep"):format(seed),
      function()
        for _, pod in ipairs(world.client:list("pods", { selector = "kflua/run=" .. id })) do
          if pod.status.phase ~= (pod.metadata.labels["kflua/index"] and "Failed" or "Succeeded") then return false end
        end
        return true
      end,
      60
    )
    assert.equal(4, #world.client:list("jobs", { selector = "kflua/run=" .. id }))
    box:ok { "delete", id }
    require("spec.support.shell").eventually("every object to go with the run", function()
      return #tables.map(
        { "pods", "jobs", "cm" },
        function(kind) return world.client:list(kind, { selector = "kflua/run=" .. id })[1] end
      ) == 0
    end)
    return kills
  end

  it("ends as an undisturbed one does, repeats no stored success, and leaks nothing", function()
    local wanted, kills, seed = tonumber(os.getenv("KFLUA_TEST_KILLS") or "") or world.name == "local" and 40 or 8, 0, 0
    while kills < wanted do
      seed = seed + 1
      kills = kills + survive(seed)
    end
  end)
end)
