local core = require "kflua.core"
local shell = require "spec.support.shell"

describe("the leak check", function()
  local PRELUDE = [[
    local core = require "kflua.core"
    require("spec.support.leaks").patience = %s
    local folder = os.getenv("HOME")
    local function watch() return core.fs.watch(folder, core.signal()) end
  ]]

  --- Runs a spec file as the suite does. Gives the text of each failure by its test's name, and the count of passes.
  local function run(source, patience)
    local box = shell.sandbox { ["a_spec.lua"] = PRELUDE:format(patience or 0.05) .. source }
    local script = 'cd "$0" && exec lua5.4 "$(command -v busted)" --output TAP "$1"'
    local env = { KFLUA_TEST_MARK = box.path }
    local result = box:spawn({ "sh", "-c", script, shell.root, box.path .. "/a_spec.lua", env = env }):wait()
    local failures, passes, name = {}, 0, nil
    for _, line in ipairs(core.split_lines(result.stdout)) do
      name = line:match("^not ok %d+ %- (.*)") or name
      if line:find("^#") then failures[name] = (failures[name] or "") .. line .. "\n" end
      if line:find("^ok") then passes = passes + 1 end
    end
    assert.equal(next(failures) == nil, result.status == 0, result.stderr)
    return failures, passes
  end

  it("names the test that leaves a handle, a task or a process, and what it left", function()
    local failures = run [[
      local kept = {}
      describe("a test", function()
        it("with a handle", function() kept.watcher = watch() end)
        it("with a task", function() core.spawn("daemon", function() core.sleep(600) end) core.sleep(0) end)
        it("with a process", function()
          local process, output <close> = core.process.start({ "sh", "-c", "echo; kill -STOP $$" }, {})
          kept.process = process
          output:read()
        end)
        it("that comes after them", function() end)
      end)
    ]]
    assert.same({ "a test with a handle", "a test with a process", "a test with a task" }, core.keys(failures))
    assert.matches("left behind\n# a libuv handle: fs_event\n$", failures["a test with a handle"])
    assert.matches("left behind\n# a task:.*sleep.*a_spec.lua:8:", failures["a test with a task"])
    assert.matches(
      "left behind\n# a process: sh %-c echo; kill %-STOP %$%$ %(pid %d+%)\n$",
      failures["a test with a process"]
    )
  end)

  it("finds a process whose parent has gone", function()
    local failures = run [[
      it("leaves an orphan", function()
        os.execute("cd; mkfifo ready gate; setsid timeout 600 sh -c 'echo >ready; read _ <gate' & read _ <ready")
      end)
      it("lets it end", function() os.execute("echo >~/gate") end)
    ]]
    assert.same({ "leaves an orphan" }, core.keys(failures))
    assert.matches("a process: ", failures["leaves an orphan"])
  end)

  it("judges what a setup opens, and what a teardown could close, at the end of the describe", function()
    local failures = run [[
      local kept = {}
      describe("careless", function()
        lazy_setup(function() kept.careless = watch() end)
        it("is not to blame", function() end)
      end)
      describe("careful", function()
        lazy_setup(function() kept.early = watch() end)
        lazy_teardown(function() kept.early:close() kept.late:close() end)
        describe("inner", function()
          it("opens what the teardown closes", function() kept.late = watch() end)
        end)
        it("opens more", function() kept.more = watch() end)
      end)
    ]]
    assert.same({ "careful opens more", "careless" }, core.keys(failures))
  end)

  it("passes what an after_each closes, and what is on its way out", function()
    local source = [[
      describe("a test", function()
        local watcher
        before_each(function() watcher = watch() end)
        after_each(function() watcher:close() end)
        it("cancels a task", function()
          local task = core.spawn("daemon", function()
            core.defer(60, function() core.sleep(0.05) end)
            core.sleep(600)
          end)
          core.sleep(0)
          task:cancel()
        end)
        it("has a process that is ending", function() os.execute("sleep 0.1 &") end)
      end)
    ]]
    assert.same({ {}, 2 }, { run(source, 120) })
  end)
end)
