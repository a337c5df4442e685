local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local kf = require "kflua"
local proxy = require "spec.support.proxy"

cluster.describe("node", "a pipeline", function()
  it("rides out the API server's death, with no other fault and with all of them, and says so once", function()
    local drivers, back = {}, require("kflua.core").signal()
    local function kill_the_server(driver)
      driver:await("first: running")
      table.insert(drivers, driver)
      if #drivers == 1 then return back:wait() end
      cluster.control("api", "kill")
      local ok, err = pcall(kf.map, drivers, function(each) each:await("cannot reach") end)
      cluster.control("api", "start")
      back:notify()
      assert(ok, err)
    end
    local all = {
      freeze = 0.01,
      cut = 0.1,
      ["lost answer"] = 0.3,
      throttle = 0.04,
      gone = 0.2,
      ["stale page"] = 0.3,
      unauthorized = 0,
    }
    local calm = kf.map({ {}, all }, function(faults) return proxy.ride_out(faults, 7, kill_the_server) end)[1]
    assert.equal(1, select(2, calm.stderr:gsub("cannot reach", "")), calm.stderr)
    expect.contains(calm.stderr, "is back after")
  end)
end)
