local job_of = require "spec.support.training"
local kf = require "kflua"
local tables = require "kflua.base.tables"

local NOW, DAY = 1700000000, 86400

local function ago(seconds) return kf.time.format(NOW - seconds) end

local function object(kind, name, fields, owner)
  local metadata = {
    name = name,
    namespace = "ns",
    uid = kind .. name,
    creationTimestamp = ago(90 * DAY),
    ownerReferences = owner and { { uid = owner.metadata.uid, controller = owner.kind ~= "ConfigMap" } },
  }
  return kf.patch.merge({ apiVersion = kind == "Job" and "batch/v1" or "v1", kind = kind, metadata = metadata }, fields)
end

local function run(id, data)
  local metadata = { labels = { ["kflua/record"] = "header", ["kflua/run"] = id } }
  return object(
    "ConfigMap",
    "kflua-" .. id,
    { metadata = metadata, data = tables.merge({ script = "p.lua", state = "Running" }, data) }
  )
end

local function training(name, condition, policy)
  local status =
    { startTime = ago(80 * DAY), conditions = { { type = condition, status = "True", lastTransitionTime = ago(60) } } }
  return object(
    "TFJob",
    name,
    tables.merge(job_of("TFJob", name, { Worker = { 1 } }, { runPolicy = policy }), { status = status })
  )
end

local function doomed(objects, settings)
  return table.concat(
    tables.map(
      kf.cleanup.plan(kf.cleanup.rules(settings), objects, NOW),
      function(action) return action.name .. ":" .. action.rule end
    ),
    " "
  )
end

describe("the stock cleanup rules", function()
  it("take finished runs by age, but for the newest few", function()
    local runs = {
      run("old", { finished = ago(30 * DAY) }),
      run("week", { finished = ago(8 * DAY) }),
      run("new", { finished = ago(DAY) }),
    }
    assert.same(
      { "old:finished week:finished", "old:finished" },
      { doomed(runs), doomed(runs, { finished = { keep = 2 } }) }
    )
    assert.equal(6 * DAY, select(2, kf.cleanup.plan(kf.cleanup.rules(), runs, NOW))[1].after)
  end)

  it("never take a queued, suspended or running job for its age, nor a run with a live driver", function()
    local driven = run("driven", { holder = '{"pid":1,"host":"elsewhere"}', renewed = ago(5) })
    local busy = run("busy", {})
    assert.equal(
      "",
      doomed({
        training("a", "Running"),
        training("b", "Suspended", { activeDeadlineSeconds = 1 }),
        training("c", "Created"),
        driven,
        busy,
        object("Job", "j", {}, busy),
      }, { finished = { age = 0 } })
    )
    assert.same(
      {},
      kf.cleanup.plan({ { kinds = { "run" }, decide = function() return { action = "delete" } end } }, { driven }, NOW)
    )
  end)

  it("take what is abandoned, orphaned, past its TTL or past its deadline", function()
    local orphan = object("Service", "s", { metadata = { labels = { ["kflua/run"] = "gone" } } })
    assert.equal(
      "left:abandoned s:orphans a:ttl b:deadline",
      doomed {
        run("left", {}),
        orphan,
        training("a", "Failed", { ttlSecondsAfterFinished = 30 }),
        training("b", "Running", { activeDeadlineSeconds = 5 }),
      }
    )
  end)

  it("finish what cleanPodPolicy asks", function()
    local job, labels =
      training("t", "Failed", { cleanPodPolicy = "Running" }), { labels = { ["training.kubeflow.org/job-name"] = "t" } }
    local function member(kind, name, phase)
      return object(kind, name, { metadata = labels, status = { phase = phase } }, job)
    end
    assert.equal(
      "b:clean-pods c:clean-pods",
      doomed {
        job,
        member("Pod", "a", "Failed"),
        member("Service", "a"),
        member("Pod", "b", "Pending"),
        member("Service", "c"),
      }
    )
  end)
end)
