local cjson = require "cjson"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local upstream = require "spec.support.upstream"
local values = require "spec.support.values"

local decode, encode, patch, text = kf.json.decode, kf.json.encode, kf.patch, values.text

describe("kf.json", function()
  it("carries every valid file of the JSON test suite through decode, encode, decode", function()
    local folder = upstream("json-valid")
    local names = core.fs.list(folder)
    assert.is_true(#names > 90)
    for _, name in ipairs(names) do
      local json = core.fs.read(folder .. "/" .. name)
      local value = decode(json)
      assert.same(value, decode(encode(value)), name)
      assert.equal(text(value), text(decode(encode(value))), name)
      assert.same(cjson.decode(json), value, name)
    end
  end)
end)

describe("kf.patch", function()
  for _, file in ipairs { "tests.json", "spec_tests.json" } do
    it("passes every enabled case of " .. file, function()
      local count = 0
      for _, case in ipairs(decode(core.fs.read(upstream("json-patch/" .. file)))) do
        if case.patch and not case.disabled then
          local before = text(case)
          if case.error then
            expect.raises("Invalid", "patch", patch.apply, case.doc, case.patch)
          else
            assert.equal(text(case.expected), text(patch.apply(case.doc, case.patch)), before)
          end
          assert.equal(before, text(case))
          count = count + 1
        end
      end
      assert.is_true(count > 10)
    end)
  end
end)
