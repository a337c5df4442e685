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
      local result = box:ok { "--resume", "pipeline.lua" }
      assert.equal(box:read("output.txt"), result.stdout)
      for _, step in ipairs { "flaky", "items", "group", "search" } do
        expect.contains(result.stderr, step .. ": adopted; it had succeeded")
      end
    end)
  end)
end
