--- A step's entry in the run's record: whether the recorded execution holds, or a new one begins.
local context = require "kflua.task.context"
local core = require "kflua.core"
local fingerprint = require "kflua.engine.step.fingerprint"
local plans = require "kflua.engine.step.plan"
local tables = require "kflua.base.tables"

local MAX_RECORDED_DEPENDENCIES = 50
local LIMITS = { "cpu", "memory", "gpus", "shm", "retries", "timeout", "start_timeout" }

--- Others only read its public fields.
---@class kflua.Execution
---@field plan kflua.Plan
---@field number integer 0 until it has begun or been adopted.
---@field stamp? kflua.Stamp
---@field adopted? boolean
---@field private run kflua.Run
---@field private name string
---@field private spec kflua.StepSpec
---@field private branch kflua.Branch
---@field private trial? kflua.TrialContext
---@field private facts kflua.PlanFacts
---@field private has_begun? boolean This driver has recorded its start.
local Execution = {}
Execution.__index = Execution

---@private
---@param mutations? table
---@return kflua.Fingerprint
function Execution:fingerprint(mutations)
  local traits = tables.merge(self.spec.traits, { reading = tables.dig(self.trial, "reading"), policies = mutations })
  return fingerprint.new(self.spec.kind, self.spec.computation, traits)
end

--- What a resume goes by.
---@private
---@param is_retried boolean
---@return kflua.PlanFacts
function Execution:gather_facts(is_retried)
  local run, spec, bundle, current = self.run, self.spec, self.spec.bundle, context.get()
  local facts = {
    kind = spec.kind,
    fingerprint = self:fingerprint(),
    history = current.history,
    dependencies = context.digest(current.history),
    scope = tables.digest(spec.scope or false),
    limits = tables.digest(tables.map(LIMITS, function(name) return spec.options[name] or false end)):sub(1, 8),
    keeps_failure = false,
  }
  -- kf.retry has heard of the earlier try's failure, and yet keeps that try's successes.
  if not is_retried then facts.latest = current.latest end
  for _, gate in ipairs(context.gates(current.branch)) do
    if gate.keeps_failures then facts.keeps_failure = true end
  end
  local function mentions_workspace()
    local text = core.json.encode(spec.computation)
    if bundle then text = text .. bundle:text() end
    return text:lower():find("workspace", 1, true) ~= nil
  end
  function facts.lacks_workspace(old) return run.workspace:was_lost_to(old, mentions_workspace) end
  function facts.files_of(digest)
    if bundle and digest == bundle.digest then return bundle.listing end
    return run.record.history.values["files/" .. digest]
  end
  return facts
end

--- Call it in the task that starts the step, as what that task has waited for is part of the step.
---@param run kflua.Run
---@param spec kflua.StepSpec
---@param branch kflua.Branch
---@param is_retried boolean By kf.retry.
---@return kflua.Execution
function Execution.new(run, spec, branch, is_retried)
  local self =
    setmetatable({ run = run, name = spec.options.name, spec = spec, branch = branch, number = 0 }, Execution)
  self.trial = context.get().trial
  self.facts = self:gather_facts(is_retried)
  return self
end

--- The identity that the step has if the record does not know it, and no policy changes it.
---@return string
function Execution:first_identity() return plans.first_identity(self.facts) end

---@param mutations? table What the policies change in the programs that it runs.
---@return kflua.Plan
function Execution:make_plan(mutations)
  if mutations then self.facts.fingerprint = self:fingerprint(mutations) end
  self.plan = plans.make(self.run.record and self.run.record.history.steps[self.name], self.facts)
  return self.plan
end

--- Makes the execution that the record has of this step the one that the script hears of.
---@private
function Execution:take_recorded()
  local recorded = self.run.record.history.steps[self.name]
  self.number, self.stamp = recorded.execution, { step = self.name, serial = recorded.serial }
end

--- Records how the step is defined, for the next resume to compare.
---@private
---@param entry table
---@return integer position
function Execution:describe(entry)
  local record, facts = self.run.record, self.facts
  if self.spec.bundle then self.spec.bundle:list_in(record) end
  entry.step, entry.dependencies, entry.limits = self.name, facts.dependencies, facts.limits
  entry.fingerprint, entry.parts = facts.fingerprint.digest, facts.fingerprint.parts
  return record:add(entry)
end

function Execution:adopt()
  local old = self.plan.old --[[@as kflua.StepRecord]]
  if not old.parts or old.is_retired then self:describe { type = "adopt" } end
  self.adopted = true
  self:take_recorded()
end

--- Records a start. What it supersedes is void from then on, so that is written before anything is created.
---@param plan kflua.Plan
function Execution:begin(plan)
  local record, spec, old = self.run:open(true).record, self.spec, plan.old
  context.admit(self.branch, plan)
  if plan.reason and not self.trial then
    self.run.log:write("info", ("%s: %s"):format(self.name, plan.reason), { step = self.name })
  end
  local after, time = {}, core.time.now()
  for i, name in ipairs(core.keys(self.facts.history)) do
    if i <= MAX_RECORDED_DEPENDENCIES then after[name] = self.facts.history[name] end
  end
  if old and plan.action == "continue" then time = old.time or time end
  local position = self:describe {
    type = "step",
    kind = spec.kind,
    identity = plan.identity,
    after = after,
    execution = plan.execution,
    parent = tables.dig(self.trial, "search"),
    size = spec.size,
    creates = spec.creates,
    details = spec.details,
    time = time,
  }
  self.plan, self.adopted, self.has_begun = plan, nil, true
  self:take_recorded()
  if old and plan.action ~= "continue" then record:flush(position) end
  -- A quota on ConfigMaps may refuse the record, and then no result could be kept.
  if self.run:backend().name == "cluster" and not record:has_written() then record:flush(position) end
end

--- Records the result, if this driver has begun the execution.
---@param result kflua.Result
function Execution:finish(result)
  if not self.has_begun then return end
  self.run.workspace:review()
  local entry = { type = "result", step = self.name, result = result, scope = self.facts.scope }
  self.run.record:flush(self.run.record:add(entry))
end

--- After an error that came before any start. The record keeps what it had, and nothing that follows can be adopted.
function Execution:void_unless_begun()
  if self.has_begun then return end
  self.adopted, self.number, self.stamp = nil, 0, { step = self.name, serial = math.maxinteger }
end

--- A step that is cancelled before it could be tried again, as the loser of a recorded race is, stays as it was.
---@return kflua.Result? recorded
function Execution:keep_unless_begun()
  if self.plan.action ~= "retry" or self.has_begun then return nil end
  self:take_recorded()
  return self.plan.old.result
end

return Execution
