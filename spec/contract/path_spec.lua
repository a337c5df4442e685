-- docs/architecture.md follows one job through the library. This measures that path, so that it cannot grow unnoticed.
local backends = require "spec.support.backends"
local core = require "kflua.core"
local expect = require "spec.support.expect"

-- Prints the files whose functions run for a run's first job, which also opens the backend and the record.
local TRACE = [[
local kf, core = require "kflua", require "kflua.core"
local seen = {}
local function note()
  local info = debug.getinfo(2, "S")
  local file = info.what == "Lua" and info.source:match("lua/kflua/(.*)")
  if file then seen[file] = true end
end
for _, name in ipairs { "spawn", "shield" } do -- each makes a coroutine, which needs a hook of its own
  local start = core[name]
  core[name] = function(first, fn, ...)
    return start(first, function(...)
      debug.sethook(note, "c")
      return fn(...)
    end, ...)
  end
end
kf.run(kf.json.decode(arg[1]), function()
  seen = {}
  kf.job({ name = "a", command = "echo loss=1" }):wait()
  print(kf.json.encode(core.keys(seen)))
end)
]]

local MOST = { ["local"] = 44, cluster = 48 }
local ONLY_WHEN_SLOW = { ["engine/attempt/delays.lua"] = true }

local function is_counted(file)
  return not (file:find("^base/") or file:find("^task/") or file:find("^backend/local/") or ONLY_WHEN_SLOW[file])
end

backends("node", "the path of a job", function(world)
  it("runs through no more files than it did, and none of another kind of step", function()
    local box = world.sandbox { ["trace.lua"] = TRACE }
    local command = { "lua5.4", "trace.lua", core.json.encode(world.options) }
    command.env = { LUA_CPATH = os.getenv("LUA_CPATH") }
    local result = box:spawn(command):wait()
    expect.exit(result, 0)
    local files = {}
    for _, file in ipairs(core.json.decode(result.stdout)) do
      if is_counted(file) then table.insert(files, file) end
    end
    local text = table.concat(files, " ")
    expect.contains(text, "engine/attempt/follow.lua") -- so tasks are traced
    expect.contains(text, "record/origin.lua") -- and shields
    assert.is_nil(text:find("compat/") or text:find("steps/tune") or text:find("steps/training"), text)
    assert.is_true(#files <= MOST[world.name], ("it runs through %d files: %s"):format(#files, text))
  end)
end)
