-- docs/architecture.md follows one job through the library. This measures that path, so that it cannot grow unnoticed.
local backends = require "spec.support.backends"
local core = require "kflua.core"
local expect = require "spec.support.expect"

-- Prints the files whose functions run for each of two jobs. The first also opens the backend and the run's record.
local TRACE = [[
local kf, core = require "kflua", require "kflua.core"
local seen, spawn, jobs = {}, core.spawn, {}
local function note()
  local info = debug.getinfo(2, "S")
  local file = info.what == "Lua" and info.source:match("lua/kflua/(.*)")
  if file then seen[file] = true end
end
function core.spawn(kind, fn, ...)
  return spawn(kind, function(...)
    debug.sethook(note, "c")
    return fn(...)
  end, ...)
end
kf.run(kf.json.decode(arg[1]), function()
  for i = 1, 2 do
    seen = {}
    kf.job({ name = "job-" .. i, command = "echo loss=1" }):wait()
    jobs[i] = core.keys(seen)
  end
end)
print(kf.json.encode(jobs))
]]

local MOST = { ["local"] = { 0, 0 }, cluster = { 0, 0 } }

local function counted(files)
  local list = {}
  for _, file in ipairs(files) do
    if not (file:find("^base/") or file:find("^task/") or file:find("^backend/local/")) then table.insert(list, file) end
  end
  return list
end

backends("node", "the path of a job", function(world)
  it("stays within its bounds, and below the layers of other steps", function()
    local box = world.sandbox { ["trace.lua"] = TRACE }
    local result = box:spawn({ "lua5.4", "trace.lua", core.json.encode(world.options), env = { LUA_CPATH = os.getenv("LUA_CPATH") } }):wait()
    expect.exit(result, 0)
    for i, files in ipairs(core.json.decode(result.stdout)) do
      local list = counted(files)
      local text = table.concat(list, " ")
      expect.contains(text, "engine/attempt/follow.lua") -- it runs in a task of its own, so those are traced too
      assert.is_nil(text:find("compat/") or text:find("steps/tune") or text:find("steps/training"), text)
      assert.is_true(#list <= MOST[world.name][i] or i == 1 and not print("#", #list, text), ("job %d runs through %d files: %s"):format(i, #list, text))
    end
  end)
end)
