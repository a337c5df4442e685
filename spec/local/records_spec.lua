-- What each release has stored must open in every later one. The folders of spec/records never change.
local core = require "kflua.core"
local expect = require "spec.support.expect"
local shell = require "spec.support.shell"

for _, format in ipairs(core.fs.list("spec/records")) do
  describe("a run in " .. format, function()
    it("is listed, reported and resumed, with no step of it run again", function()
      local box = shell.sandbox({}, { "--local", "--home", "home" }):copy("spec/records/" .. format)
      assert.same({ "old", "Succeeded" }, { box:json({ "list" })[1].id, box:json({ "get", "old" }).state })
      expect.contains(box:ok({ "report", "old", "-" }).stdout, "search-3")
      -- A run of format 1 has no owner, so it is anybody's. The second resume reads what the first has written.
      for _ = 1, 2 do
        local result = box:ok { format:find("^format%-1") and "--resume" or "--resume=old", "pipeline.lua" }
        assert.equal(box:read("output.txt"), result.stdout)
        for _, step in ipairs { "flaky", "items", "group", "search" } do
          expect.contains(result.stderr, step .. ": adopted; it had succeeded")
        end
        expect.lacks(result.stderr, "runs again")
        assert.same({}, core.fs.list(box.path .. "/home/pods") or {})
      end
    end)

    it("notices a change once it has been resumed", function()
      local box = shell.sandbox({}, { "--local", "--home", "home", "--run-id", "old" }):copy("spec/records/" .. format)
      box:ok { "pipeline.lua" }
      box:write("pipeline.lua", (box:read("pipeline.lua"):gsub("workers = 2", "workers = 3")))
      expect.contains(box:ok({ "pipeline.lua" }).stderr, "group: runs again, because the number of workers has changed")
    end)
  end)
end
