--- The PodGroup of a training job under the controller. This is pure.
local frameworks = require "kflua.steps.training.frameworks"
local gang = require "kflua.steps.training.gang"
local tables = require "kflua.base.tables"

local pod_group = {}

--- The controller's own gang scheduler, or else the one that the pods of a job with a schedulingPolicy name.
---@param job table It may be invalid.
---@param settings? table
---@return kflua.GangScheduler?
function pod_group.scheduler(job, settings)
  local name = tables.dig(settings, "gang_scheduler_name")
  if name == "volcano" then return gang.SCHEDULERS.volcano end
  if name then return tables.merge(gang.SCHEDULERS["scheduler-plugins"], { name = name }) end
  local specs = tables.dig(job, "spec", frameworks.of[job.kind].field)
  if type(specs) ~= "table" or not tables.dig(job, "spec", "runPolicy", "schedulingPolicy") then return nil end
  for _, spec in tables.sorted(specs) do
    local scheduler = gang.scheduler_of(tables.dig(spec, "template"))
    if scheduler then return scheduler end
  end
end

--- Plans the PodGroup, or its new size.
---@param pass kflua.Pass
---@param scheduler? kflua.GangScheduler
function pod_group.reconcile(pass, scheduler)
  local job, policy, existing = pass.job, tables.dig(pass.policy, "schedulingPolicy"), pass.pod_group
  if not scheduler then
    local message = "No PodGroup is made for schedulingPolicy: the controller has no --gang-scheduler-name"
    if policy then pass:event("Warning", "NoGangScheduler", message) end
    return
  end
  local metadata = { name = job.metadata.name, labels = require("kflua.compat.training").pod_selector(job) }
  local wanted = gang.pod_group(scheduler, metadata, (frameworks.replicas(job)), policy)
  if not existing then
    table.insert(pass.plan.create, wanted)
  elseif existing.spec.minMember ~= wanted.spec.minMember then
    pass.plan.update = { tables.merge(existing, { spec = tables.merge(existing.spec, wanted.spec) }) }
  end
end

return pod_group
