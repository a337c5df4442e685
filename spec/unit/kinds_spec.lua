-- The stock kind scripts, against the labels that their operators give pods.
local Scripts = require "kflua.session.scripts"
local tables = require "kflua.base.tables"

local scripts = Scripts.new { write = function() end }

local function pod(prefix, labels)
  local full = {}
  for key, value in pairs(labels) do
    full[key:find("/") and key or prefix .. key] = value
  end
  return { metadata = { labels = full } }
end

local function replica(labels) return pod("training.kubeflow.org/", labels) end

describe("the kind script", function()
  it("of MPIJob reads both operators' versions, and no other", function()
    local function job(version)
      return { apiVersion = "kubeflow.org/" .. version, kind = "MPIJob", metadata = { name = "ring" } }
    end
    for version, operator in pairs { v1 = "mpijob-controller", v2beta1 = "mpi-operator" } do
      local kind = scripts:kind_of(job(version))
      assert.equal("kubeflow.org/" .. version, kind.api_version)
      assert.same(
        replica({ ["job-name"] = "ring", ["operator-name"] = operator }).metadata.labels,
        kind.pod_selector(job(version))
      )
    end
    assert.is_nil(scripts:kind_of(job "v1alpha2"))
    local is_lead = scripts:kind_of(job "v1").is_lead
    assert.is_true(is_lead(replica { ["job-role"] = "launcher" }))
    assert.is_true(is_lead(replica { ["replica-type"] = "launcher" }))
    assert.is_false(is_lead(replica { ["job-role"] = "worker", ["replica-index"] = "0" }))
  end)

  for name, field in pairs { PaddleJob = "paddleReplicaSpecs", PyTorchJob = "pytorchReplicaSpecs" } do
    it(("of %s takes the first worker for the lead only where there is no master"):format(name), function()
      local job = { apiVersion = "kubeflow.org/v1", kind = name, spec = { [field] = { Worker = {} } } }
      local is_lead, first = scripts:kind_of(job).is_lead, replica { ["replica-index"] = "0" }
      assert.is_true(is_lead(first, job))
      assert.is_false(is_lead(replica { ["replica-index"] = "1" }, job))
      job.spec[field].Master = {}
      assert.is_false(is_lead(first, job))
      assert.is_true(is_lead(replica { ["job-role"] = "master" }, job))
    end)
  end

  it("of TrainJob takes the launcher for the lead, where the runtime has one", function()
    local job = { apiVersion = "trainer.kubeflow.org/v1alpha1", kind = "TrainJob" }
    local function leads(role, index, jobs)
      local labels = { ["replicatedjob-name"] = role, ["batch.kubernetes.io/job-completion-index"] = index }
      local status = { jobsStatus = tables.map(jobs, function(each) return { name = each } end) }
      return scripts:kind_of(job).is_lead(pod("jobset.sigs.k8s.io/", labels), { status = status })
    end
    assert.is_true(leads("node", "0", { "node" }))
    assert.is_false(leads("node", "1", { "node" }))
    assert.is_true(leads("launcher", "0", { "node", "launcher" }))
    assert.is_false(leads("node", "0", { "node", "launcher" }))
  end)
end)
