-- Runs each complete code block of the docs, and follows each link.
local core = require "kflua.core"
local expect = require "spec.support.expect"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local POD = '{ "apiVersion": "v1", "kind": "ConfigMap" }'

local RUNNERS = {
  lua = function(box, code) return box:spawn { shell.kflua, box:write("examples/block.lua", code) } end,
  sh = function(box, code) return box:spawn { "bash", "-euc", code } end,
  yaml = function(box, code)
    box:write("own/kflua/config.yaml", code)
    return box:spawn {
      "bash",
      "-euc",
      "kflua check -; kflua cleanup",
      stdin = POD,
      env = { XDG_CONFIG_HOME = box.path .. "/own" },
    }
  end,
  c = function(box, code)
    local script =
      'cc -Wall -Werror -I"$1/core/include" "$0" -L"$2" -Wl,-rpath,"$2" -lkflua $(pkg-config --cflags --libs lua5.4); ./a.out'
    return box:spawn { "bash", "-euc", script, box:write("block.c", code), shell.root, shell.build }
  end,
}

local function has_heading(path, anchor)
  for title in core.fs.read(path):gmatch("\n#+ ([^\n]+)") do
    if title:lower():gsub("[^%w -]", ""):gsub(" ", "-") == anchor then return true end
  end
end

local pages = tables.map(core.fs.list("docs"), function(name) return name:find("%.md$") and "docs/" .. name end)

for _, page in ipairs(tables.append({ "README.md" }, pages)) do
  describe(page, function()
    local text = core.fs.read(page)

    it("has links that lead somewhere, and is in the README", function()
      for target, anchor in text:gmatch("%]%(([^)#]*)#?([^)]*)%)") do
        local path = target == "" and page or (page:match("^docs/") or "") .. target
        assert(core.fs.stat(path) and (anchor == "" or has_heading(path, anchor)), target .. "#" .. anchor)
      end
      expect.contains(core.fs.read("README.md") .. "(README.md)", "(" .. page .. ")")
    end)

    for at, language, code in text:gmatch("()\n```(%a+)\n(.-\n)```") do
      if language ~= "console" then
        it(("runs its %s at line %d"):format(language, select(2, text:sub(1, at):gsub("\n", "")) + 1), function()
          local box = shell.sandbox()
          box.env.PATH, box.env.KFLUA_LOCAL = shell.build .. ":" .. os.getenv("PATH"), "1"
          expect.exit(box:spawn({ "cp", "-r", shell.root .. "/examples", "." }):wait(), 0)
          expect.exit(RUNNERS[language](box, code):wait(), 0)
        end)
      end
    end
  end)
end

describe("the README's first command", function()
  it("builds and runs the example", function()
    local result =
      shell.sandbox():spawn({ shell.root .. "/scripts/dev/run", shell.root .. "/examples/pipeline.lua" }):wait()
    expect.contains(expect.exit(result, 0).stdout, "trained on 2 nodes")
  end)
end)
