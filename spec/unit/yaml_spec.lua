local expect = require "spec.support.expect"
local kf = require "kflua"
local values = require "spec.support.values"

local yaml = kf.yaml

local function as_json(text) return values.text(yaml.decode_all(text)) end

-- spec/cluster/yaml_spec.lua holds the same rules against kubectl itself.
describe("kf.yaml", function()
  it("types plain scalars as kubectl does", function()
    assert.equal('[[true,false,true,"yEs",null,null]]', as_json "[yes, OFF, y, yEs, ~, Null]")
    assert.equal("[[493,493,89,31,5,1000,12]]", as_json "[0755, 0o755, 089, 0X1f, 0b101, 1_000, +12]")
    assert.equal("[[1000,1,1.1,0.5,9007199254740993]]", as_json "[1e3, 1.0, 1.10, .5, 9007199254740993]")
    assert.equal(
      '[["12:30","2001-12-14","100m","_1","0o8","1e999"]]',
      as_json "[12:30, 2001-12-14, 100m, _1, 0o8, 1e999]"
    )
    assert.equal('[["1",1,"hi","1"]]', as_json '[!!str 1, !!int "1", !!binary aGk=, !foo 1]')
    assert.equal('[{"1.5":3,"16":2,"true":1}]', as_json "{yes: 1, 0x10: 2, 1.50: 3}")
  end)

  it("merges where << stands, and copies what an alias names", function()
    local doc = yaml.decode "a: &a {k: 1, l: [1]}\nb: &b {k: 2, m: 2}\nc: {k: 0, <<: [*a, *b], m: 3}"
    assert.same({ k = 1, l = { 1 }, m = 3 }, doc.c)
    assert.not_equal(doc.a.l, doc.c.l)
  end)

  it("passes over empty documents", function()
    assert.equal('[{"a":[]},{}]', as_json "---\n# nothing\n--- # one\na: []\n---\n---\n{}\n...\n")
    assert.equal(kf.null, yaml.decode "")
    expect.raises("Invalid", "2 documents", yaml.decode, "a\n---\nb")
  end)

  it("reads back what it writes", function()
    math.randomseed(4)
    for _ = 1, 2000 do
      local value = values.random(4)
      assert.equal(values.text(value), values.text(yaml.decode(yaml.encode(value))))
    end
  end)

  it("names the line and the cause", function()
    for text, part in pairs {
      ["a: 1\nb: .inf"] = "line 2: JSON has neither",
      ["a:\n\tb: 1"] = "a tab cannot indent",
      ["a: 1\nb: *c"] = "line 2: unknown anchor 'c'",
      ["&a [*a]"] = "contains itself",
      ["~: 1"] = "a key must be",
      ["<<: 1"] = "<< needs a mapping",
      ["a\0:\0"] = "UTF-16 needs a byte order mark",
      [("["):rep(100000)] = "nested more than",
    } do
      expect.raises("Invalid", part, yaml.decode, text)
    end
  end)
end)
