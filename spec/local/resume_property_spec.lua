-- Random pipelines are edited, reverted and killed. Each resume must give what a fresh run gives, and run nothing again
-- that no edit has touched. KFLUA_TEST_SEEDS=FIRST-LAST picks the seeds.
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local model = require "spec.support.resume.model"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local ROUNDS = 4

local function lines(text)
  local found = core.split_lines(text or "")
  table.sort(found)
  return found
end

--- Runs the plan as the run "r" of a home. `kill` has the `unit` that sends the driver a `signal`, or the `seconds` after
--- which it is killed.
local function drive(box, home, plan, kill)
  box:write("plan.json", kf.json.encode(plan))
  box:write("ran", "")
  for _, node in ipairs(model.nodes(plan)) do
    if node.carrier == "file" then box:write(node.name .. ".sh", "VERSION=" .. node.version) end
  end
  local env = { KFLUA_HOME = box.path .. "/" .. home, WORK = box.path .. "/work.sh", RAN = box.path .. "/ran" }
  env.KILL_AT, env.SIGNAL = kill.unit or "", kill.signal or ""
  local command = 'DRIVER=$$ exec "$0" --local --run-id r pipeline.lua'
  local driver <close> = box:spawn { "sh", "-c", command, shell.kflua, env = env }
  if kill.seconds then
    kf.sleep(kill.seconds)
    driver:signal("KILL")
  end
  return driver:wait(), lines(box:read("ran"))
end

local function compare(box, plan, resumed)
  core.fs.remove(box.path .. "/fresh")
  local fresh = expect.exit(drive(box, "fresh", plan, {}), 0)
  assert.same(lines(fresh.stdout), lines(resumed.stdout), resumed.stderr)
  for name in fresh.stdout:gmatch("output\t(%S+)") do
    local path = "/workspaces/default/r/" .. name
    assert.equal(assert(box:read("fresh" .. path)), box:read("resumed" .. path), resumed.stderr)
  end
end

--- Marks the units that differ from when they were last seen to finish, and those that come after such a one.
local function mark_changes(changed, units, finished)
  local function visit(name)
    local unit = units[name]
    changed[name] = changed[name] or unit.always or unit.definition ~= finished[name] or nil
    for _, earlier in ipairs(unit.after) do
      changed[name] = visit(earlier) or changed[name]
    end
    return changed[name]
  end
  for name in pairs(units) do
    visit(name)
  end
  for name in pairs(finished) do
    if not units[name] then changed[name] = true end
  end
end

local function random_kill(units, edited)
  local choice = math.random(10)
  if choice <= 5 then return {} end
  if choice == 6 then return { seconds = math.random() * 0.1 } end
  local names = tables.map(core.keys(units), function(name)
    if choice == 7 or not edited or name:find("^" .. edited .. "%f[%D]") then return name end
  end)
  return { unit = names[math.random(math.max(#names, 1))], signal = ({ "KILL", "KILL", "TERM", "INT" })[math.random(4)] }
end

local function try_seed(seed)
  math.randomseed(seed)
  local box = shell.sandbox():copy("spec/support/resume")
  local plans, finished, changed, ever_ran = { model.generate() }, {}, {}, {}
  for round = 1, ROUNDS do
    local edited
    if #plans > 1 and math.random(2) == 1 then
      plans[#plans] = nil
    elseif round > 1 and math.random(6) > 1 then
      plans[#plans + 1], edited = model.edit(plans[#plans])
    end
    local plan = plans[#plans]
    local units = model.units(plan)
    local kill = round < ROUNDS and (round > 1 or math.random(3) == 1) and random_kill(units, edited) or {}
    mark_changes(changed, units, finished)
    local result, ran = drive(box, "resumed", plan, kill)
    for _, name in ipairs(ran) do
      local complaint = "in round %d %s ran again, though nothing had changed:\n%s"
      assert(changed[name] or not ever_ran[name], complaint:format(round, name, result.stderr))
    end
    if result.status == 0 then
      compare(box, plan, result)
      -- A trial that was not among those asked for has not caught up with the edits.
      for name, unit in pairs(units) do
        finished[name], ever_ran[name] = unit.definition, not changed[name] and ever_ran[name] or nil
        changed[name] = nil
      end
      for _, name in ipairs(ran) do
        ever_ran[name] = true
      end
    else
      assert(kill.unit or kill.seconds, result.stderr)
    end
  end
  core.fs.remove(box.path)
end

describe("a resume of a random pipeline", function()
  local first, last = (os.getenv("KFLUA_TEST_SEEDS") or ""):match("^(%d+)%-(%d+)$")
  for seed = tonumber(first or 1), tonumber(last or 12) do
    it("gives what a fresh run gives, with seed " .. seed, function() try_seed(seed) end)
  end
end)
