--- Fails a test that leaves a libuv handle, a task or a process behind.
local core = require "kflua.core"

--- `patience` is how many seconds what is on its way out may take, such as a process that was killed.
local leaks = { patience = 10 }

--- scripts/dev/test gives each spec file a mark of its own, by which even an orphan is known.
local MARK = os.getenv("KFLUA_TEST_MARK")

local function read_process(pid, name)
  local file <close> = io.open(("/proc/%s/%s"):format(pid, name))
  return file and file:read("a") or ""
end

local OWN_PID = read_process("self", "stat"):match("^%d+")
local OWN_START = core.system.started(tonumber(OWN_PID))

local function is_ours(pid)
  local started = core.system.started(tonumber(pid))
  if not started or started < OWN_START or pid == OWN_PID then return false end
  if read_process(pid, "stat"):match(".*%) %a (%d+)") == OWN_PID then return true end
  return MARK ~= nil and read_process(pid, "environ"):find("KFLUA_TEST_MARK=" .. MARK .. "\0", 1, true) ~= nil
end

--- All that is alive, as { text, may_end } under a key that stays the same while it lives.
local function census()
  local alive, handles, tasks = {}, core.census()
  for address, type in pairs(handles) do
    alive[type .. tostring(address)] = { text = "a libuv handle: " .. type, may_end = true }
  end
  for task, about in pairs(tasks) do
    alive[task] = { text = debug.traceback(about.thread, "a task:"), may_end = not about.waiting }
  end
  for _, pid in ipairs(core.fs.list("/proc")) do
    if pid:find("^%d+$") and is_ours(pid) then
      local command = read_process(pid, "cmdline"):gsub("\0$", ""):gsub("\0", " ")
      alive[pid] = { text = ("a process: %s (pid %s)"):format(command, pid), may_end = true }
    end
  end
  return alive
end

function leaks.install(busted)
  local owners = {} -- by the keys of the census: { opener, judge }, which are busted's tests and blocks
  local blocks, is_set_up, test = {}, {}, nil

  local function full_name(element)
    local parent = busted.parent(element)
    if element.descriptor == "file" or parent.descriptor == "file" then return element.name end
    return full_name(parent) .. " " .. element.name
  end

  --- Puts what is new down to `opener`, to be judged at the end of `judge`. Gives all that is to be judged then.
  local function claim(opener, judge)
    local before, due = owners, {}
    owners = {}
    for key, thing in pairs(census()) do
      owners[key] = before[key] or { opener = opener, judge = judge }
      if owners[key].judge == judge then
        thing.opener = owners[key].opener
        table.insert(due, thing)
      end
    end
    return due
  end

  local function any_may_end(things)
    for _, thing in ipairs(things) do
      if thing.may_end then return true end
    end
    return false
  end

  local function report(things)
    local texts = {}
    for _, thing in ipairs(things) do
      texts[thing.opener] = texts[thing.opener] or {}
      table.insert(texts[thing.opener], thing.text)
    end
    for opener, list in pairs(texts) do
      table.sort(list)
      local trace = opener.trace or { short_src = opener.name, currentline = 1 }
      local element = { descriptor = "leak", name = full_name(opener), trace = trace }
      busted.publish({ "error", "leak" }, element, nil, "it left behind\n" .. table.concat(list, "\n"), trace)
    end
  end

  --- The collector is stopped meanwhile, or it would close what the test forgot to.
  local function judge(element)
    collectgarbage("stop")
    local _ <close> = setmetatable({}, { __close = function() collectgarbage("restart") end })
    local deadline, pause = core.now() + leaks.patience, 0
    local left = claim(element, element)
    while any_may_end(left) and core.now() < deadline do
      core.sleep(pause)
      pause = math.min(2 * pause + 0.001, 0.2)
      left = claim(element, element)
    end
    report(left)
  end

  local function enter(block)
    local outer = blocks[#blocks]
    if outer then claim(outer, outer) end
    table.insert(blocks, block)
    return nil, true
  end

  local function leave(block)
    table.remove(blocks)
    judge(block)
    return nil, true
  end

  claim(busted, busted) -- such as the process that runs this one, which has the mark too

  for _, descriptor in ipairs { "file", "describe" } do
    busted.subscribe({ descriptor, "start" }, enter)
    busted.subscribe({ descriptor, "end" }, leave)
  end

  busted.subscribe({ "test", "start" }, function(element)
    test = element
    return nil, true
  end)

  -- This runs before any other before_each, and after the lazy setups that were due.
  busted.before_each(function()
    local opener = blocks[#blocks]
    test = nil
    if is_set_up[opener] then return end
    for i = #blocks, 1, -1 do
      if not is_set_up[blocks[i]] and #(blocks[i].lazy_setup or {}) > 0 then opener = blocks[i] end
      is_set_up[blocks[i]] = true
    end
    claim(opener, opener)
  end)

  -- This runs after every other after_each. What a setup has made may open things on its first use, as a local backend
  -- starts supervisors, so a block's teardown has its turn before its tests are judged.
  busted.after_each(function()
    if not test then return end -- a before_each has failed
    for i = #blocks, 1, -1 do
      if blocks[i].lazy_teardown or blocks[i].strict_teardown then return claim(test, blocks[i]) end
    end
    judge(test)
  end)
end

return leaks
