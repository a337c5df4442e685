local core = require "kflua.core"
local expect = require "spec.support.expect"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local EMPTY = { ["init.lua"] = "", ["base/text.lua"] = "", ["engine/init.lua"] = "", ["cleanup/init.lua"] = "" }

local function check(files)
  local box = shell.sandbox(tables.merge(EMPTY, files))
  return box:spawn({ "lua5.4", core.fs.real_path("scripts/dev/layers.lua"), "." }):wait()
end

describe("the layer check", function()
  it("lets requires point down, and along a layer", function()
    local result = check {
      ["engine/init.lua"] = 'local text, json = require "kflua.base.text", require("cjson")',
      ["controller/init.lua"] = 'return function() return require("kflua.cleanup") end',
      ["base/text.lua"] = '-- require "kflua.engine"\n--[[\nrequire(x)]] return "\\" require(x)", [[require(x)]]',
    }
    assert.same({ 0, "" }, { result.status, result.stderr })
  end)

  it("refuses an upward require, however it is written", function()
    for _, source in ipairs {
      '\nlocal engine = require "kflua.engine"',
      "return function()\n  return require('kflua.engine').x\nend",
      "\nreturn require( -- a comment\n [[kflua.engine]] )",
    } do
      expect.exit(check { ["base/text.lua"] = source }, 1, "base/text.lua:2: requires kflua.engine, but engine is a")
    end
    expect.exit(check { ["engine/init.lua"] = 'require "kflua"' }, 1, "kflua is a layer above engine")
  end)

  it("refuses a require that it cannot read", function()
    for _, source in ipairs { 'require("kflua." .. name)', "require(name)", "pcall(require, name)", "f = _G.require" } do
      expect.exit(check { ["engine/init.lua"] = source }, 1, "require must be called with a literal name")
    end
    expect.exit(check { ["engine/init.lua"] = "return package.loaded[name]" }, 1, "hides a dependency")
  end)

  it("refuses a cycle of folders, along a layer or within one", function()
    local along = {
      ["cleanup/init.lua"] = 'require "kflua.resource.a"',
      ["resource/a.lua"] = "",
      ["resource/b.lua"] = 'require "kflua.controller"',
      ["controller/init.lua"] = 'require "kflua.cleanup"',
    }
    expect.exit(check(along), 1, "cleanup/ is in a cycle")
    local within =
      { ["engine/init.lua"] = 'require "kflua.engine.a"', ["engine/a/init.lua"] = 'require "kflua.engine"' }
    expect.exit(check(within), 1, "is in a cycle")
  end)

  it("refuses a folder in no layer, a missing module, and a label spelt outside its home", function()
    expect.exit(check { ["misc/a.lua"] = "" }, 1, "misc/a.lua is in no layer")
    expect.exit(check { ["engine/a.lua"] = 'require "kflua.gone"' }, 1, "which does not exist")
    expect.exit(check { ["engine/a.lua"] = 'return "a=b,kflua/run"' }, 1, "kflua/run belongs in base/labels.lua")
  end)
end)
