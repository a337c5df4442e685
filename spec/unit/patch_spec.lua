local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local values = require "spec.support.values"

local decode, patch, text = kf.json.decode, kf.patch, values.text

describe("kf.patch", function()
  it("holds apply(a, diff(a, b)) == b, and changes neither", function()
    math.randomseed(2)
    for round = 1, 5000 do
      local a = values.random(4)
      local b = round % 4 == 0 and values.random(4) or values.near(a)
      local before = text { a, b }
      assert.equal(text(b), text(patch.apply(a, decode(text(patch.diff(a, b))))), before)
      assert.equal(before, text { a, b })
      assert.equal("[]", text(patch.diff(a, core.copy(a))))
    end
  end)

  it("makes one operation of one insertion or removal", function()
    assert.same({ { op = "add", path = "/1", value = 9 } }, patch.diff({ 1, 2, 3 }, { 1, 9, 2, 3 }))
    assert.same({ { op = "remove", path = "/a~1b/0" } }, patch.diff({ ["a/b"] = { 1, 2 } }, { ["a/b"] = { 2 } }))
  end)

  it("shares no table with its inputs", function()
    local doc, value = { kept = { 1 } }, { 2 }
    local result = patch.apply(doc, { { op = "add", path = "/new", value = value } })
    result.kept[1], result.new[1] = 0, 0
    assert.same({ { kept = { 1 } }, { 2 } }, { doc, value })
  end)

  it("merges objects, replaces lists and removes for null", function()
    for _, case in ipairs {
      { '{"a":{"b":1,"c":2}}', '{"a":{"b":null,"d":3}}', '{"a":{"c":2,"d":3}}' },
      { '{"a":[1,2]}', '{"a":[]}', '{"a":[]}' },
      { '{"a":1}', '{"a":null}', "{}" },
      { "[1]", '{"a":{"b":null}}', '{"a":{}}' },
      { '{"a":null}', '{"b":[null]}', '{"a":null,"b":[null]}' },
      { '{"a":1}', "null", "null" },
    } do
      assert.equal(case[3], text(patch.merge(decode(case[1]), decode(case[2]))))
    end
  end)

  it("follows pointers", function()
    local doc = decode '{"": 0, "a/b": {"~": [5, 6]}, "0": 7}'
    for pointer, value in pairs { [""] = doc, ["/"] = 0, ["/a~1b/~0/1"] = 6, ["/0"] = 7 } do
      assert.equal(value, patch.get(doc, pointer))
    end
    for pointer in ("/x/y /a~1b/~0/01 /a~1b/~0/2 /a~1b/~0/- /0/0"):gmatch("%S+") do
      assert.is_nil(patch.get(doc, pointer))
    end
    expect.raises("Invalid", "not a JSON Pointer", patch.get, doc, "a")
    expect.raises("Invalid", "not a JSON Pointer", patch.get, doc, "/~2")
  end)
end)
