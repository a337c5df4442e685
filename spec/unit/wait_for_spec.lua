local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"

--- Waits on a list of states, in which false is absence. Gives the position of the last one that was asked for.
local function wait(states, options)
  local asked = 0
  options.poll_interval = 0.001
  function options.refresh()
    asked = asked + 1
    assert(states[asked] ~= nil, "it asked once too often")
    return states[asked] and asked or nil, states[asked] or nil
  end
  return kf.wait_for(options), asked
end

describe("kf.wait_for", function()
  it(
    "gives the object that is in a target state",
    function() assert.equal(3, (wait({ "a", "b", "done" }, { pending = { "a", "b" }, target = { "done" } }))) end
  )

  it(
    "counts hits in a row: a pending state resets them, and a miss does not",
    function()
      assert.equal(
        5,
        (
          wait(
            { "done", "a", "done", false, "done" },
            { pending = "a", target = "done", continuous_target_occurence = 2 }
          )
        )
      )
    end
  )

  it(
    "waits for absence if there is no target",
    function() assert.same({ nil, 2 }, { wait({ "going", false }, { pending = "going" }) }) end
  )

  it("gives up after too many misses in a row", function()
    local states = { false, false, "a", false, false, false }
    assert.equal(
      3,
      expect.raises("NotFound", "3 checks", wait, states, { pending = "a", target = "b", not_found_checks = 2 }).checks
    )
  end)

  it("refuses a state in neither list, unless none is pending", function()
    assert.equal(
      1,
      expect.raises(
        "UnexpectedState",
        "unexpected state odd, waiting for state b",
        wait,
        { "odd" },
        { pending = "a", target = "b" }
      ).object
    )
    assert.equal(2, (wait({ "odd", "b" }, { target = "b" })))
  end)

  it("ends at an error, which keeps its kind", function()
    expect.raises(
      "Forbidden",
      "no",
      kf.wait_for,
      { target = "a", refresh = function() error(kf.error("Forbidden", "no")) end }
    )
    assert.equal(
      1,
      expect.raises("Failed", "no", kf.wait_for, { target = "a", refresh = function() return 1, "a", "no" end }).object
    )
  end)

  it("times out with the last state, and at once for 0", function()
    local options = { pending = "a", target = "b", timeout = 0.5, refresh = function() return 1, "a" end }
    assert.equal("a", expect.raises("Timeout", "waiting for state b", kf.wait_for, options).last_state)
    expect.raises("Timeout", "absence", kf.wait_for, { timeout = 0, refresh = error })
    expect.raises("Timeout", "absence", kf.wait_for, { timeout = 0.01, delay = "1h", refresh = error })
  end)

  it("lets a refresh that is under way finish, within its grace", function()
    local function after(seconds)
      return function() return kf.sleep(seconds) or "object", "b" end
    end
    assert.equal("object", kf.wait_for { target = "b", timeout = 0.5, refresh = after(0.6) })
    expect.raises(
      "Timeout",
      "state b",
      kf.wait_for,
      { target = "b", timeout = 0.01, grace = 0.01, refresh = after(1e6) }
    )
  end)

  it("backs off as Terraform does", function()
    local function sleeps(states, ...)
      local machine, list = core.state_machine({ "a" }, { "b" }, 9, nil, ...), {}
      for state in states:gmatch(".") do
        list[#list + 1] = select(2, machine:judge(1, state))
      end
      return list
    end
    assert.same({ 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10 }, sleeps("aaaaaaaa"))
    assert.same({ 0.2, 0.2, 0.2, 0.4 }, sleeps("abba"))
    assert.same({ 3, 6, 10 }, sleeps("aaa", 3))
    assert.same({ 7, 7 }, sleeps("aa", 3, 7))
    assert.same({ 0.2 }, sleeps("a", 0, 180))
  end)
end)
