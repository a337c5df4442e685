local core = require "kflua.core"

describe("a table that changes while it is read", function()
  local function weak()
    local cache = setmetatable({ kept = "yes" }, { __mode = "v" })
    for i = 1, 500 do
      cache[("k"):rep(50) .. i] = { i }
    end
    return cache
  end

  local READERS = {
    function(value) return core.json.decode(core.json.encode(value, { sorted = true })) end,
    function(value) return core.json.decode(core.json.encode(value)) end,
    function(value) return core.yaml.decode(core.yaml.encode(value)) end,
    function(value) return core.patch.apply({ kept = 1 }, core.patch.diff({ kept = 1 }, value)) end,
    function(value) return core.patch.merge({}, value) end,
    core.copy,
  }

  it("gives what is left of a weak table, and nothing else", function()
    for round = 1, 200 do
      local ok, got = pcall(READERS[round % #READERS + 1], weak())
      assert(ok, got)
      assert.equal("yes", got.kept)
      for key, value in pairs(got) do
        assert(key == "kept" or value[1] == tonumber(key:match("%d+")), key)
      end
    end
  end)

  it("gives a copy that is not weak", function()
    local held = { 1 }
    local copy = core.copy(setmetatable({ held = held }, { __mode = "v" }))
    collectgarbage()
    assert.same({ held = held }, copy)
  end)

  it("gives sorted keys while finalizers add and remove some", function()
    for _ = 1, 200 do
      local value = {}
      for i = 1, 300 do
        value["k" .. i] = i
        setmetatable({}, {
          __gc = function()
            value["k" .. i], value["a" .. i], value["b" .. i] = nil, i, i
          end,
        })
      end
      local keys = core.keys(value)
      for i = 2, #keys do
        assert(keys[i - 1] < keys[i])
      end
    end
  end)
end)
