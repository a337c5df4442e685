local core = require "kflua.core"
local expect = require "spec.support.expect"
local shell = require "spec.support.shell"
local tar = require "spec.support.tar"

describe("the thread that unpacks an archive", function()
  local box
  before_each(function() box = shell.sandbox { ["outside/kept"] = "kept" } end)

  local function unpack(archive)
    core.fs.remove(box.path .. "/inside")
    core.fs.make_folder(box.path .. "/inside")
    local reader, writer = core.stream.pipe()
    writer:write(archive)
    writer:close()
    return core.stream.unpack(box.path .. "/inside", reader)
  end

  it("lets no entry land outside", function()
    local outside, entry = box.path .. "/outside", tar.entry
    for _, case in ipairs {
      { "outside the destination", entry("0", "../outside/x") },
      { "outside the destination", entry("5", "a/") .. entry("0", "a/../../outside/x") },
      { "outside the destination", entry("0", outside .. "/x") },
      { "outside the destination", entry("L", "././@LongLink", "", "../outside/x\0") .. entry("0", "x") },
      { "outside the destination", entry("x", "p", "", "21 path=../outside/x\n") .. entry("0", "x") },
      { "outside the destination", entry("1", "h", "../outside/kept") },
      { "outside the destination", entry("1", "h", outside .. "/kept") },
      { "through a link", entry("2", "l", outside) .. entry("0", "l/x") },
      { "through a link", entry("2", "l", "../outside") .. entry("5", "l/") },
      { "through a link", entry("2", "l", "..") .. entry("1", "h", "l/outside/kept") },
      { "through a link", entry("2", "l", outside) .. entry("1", "h", "l") .. entry("0", "h/x") },
      { "twice", entry("2", "l", "../outside/kept") .. entry("0", "l", "", "lost") },
      { "not a file", entry("3", "device") },
    } do
      expect.raises("Invalid", case[1], unpack, case[2] .. tar.END)
      assert.same({ { "kept" }, "kept" }, { core.fs.list(outside), box:read "outside/kept" })
    end
  end)

  it("tells a whole archive from one that is cut anywhere, or broken", function()
    local archive = tar.entry("5", "./") .. tar.entry("0", "./a", "", ("x"):rep(600)) .. tar.END
    assert.same({ true, "755 ./\0" }, { unpack(archive) })
    for size = 0, #archive - 1, 128 do
      assert.is_false((unpack(archive:sub(1, size))))
    end
    expect.raises("Invalid", "broken", unpack, archive:gsub("%./a", "./b") .. "")
  end)

  it("drops set-user-ID", function()
    assert(unpack(tar.entry("0", "a", "", "", 6755) .. tar.END))
    assert.equal("755\n", box:spawn({ "stat", "-c", "%a", "inside/a" }):wait().stdout)
  end)
end)
