--- What all steps have in common: a name, an identity, adoption on a resume, a status, events and a result.
local Semaphore = require "kflua.task.semaphore"
local context = require "kflua.task.context"
local core = require "kflua.core"
local events = require "kflua.engine.run.events"
local fingerprint = require "kflua.engine.step.fingerprint"
local format = require "kflua.base.format"
local handle = require "kflua.engine.step.handle"
local naming = require "kflua.record.naming"
local plans = require "kflua.engine.step.plan"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local MAX_RECORDED_DEPENDENCIES = 50
local LIMITS = { "cpu", "memory", "gpus", "shm", "retries", "timeout", "start_timeout" }
local FATAL = tables.set "Unavailable Unauthorized TLS Storage LeaseLost"

--- What makes one kind of step.
---@class kflua.StepSpec
---@field kind string
---@field options table
---@field computation table What its fingerprint covers. Its form is fixed, so that records of format 1 still match.
---@field traits? table Whatever else the fingerprint covers.
---@field scope? any What it must also have had, to be adopted whole: an array's items, a search's size.
---@field bundle? kflua.Bundle
---@field size? integer
---@field creates? table The type and namespace of an object that it submits.
---@field details? table What a report needs to know of it.
---@field sample? fun(step: kflua.Step): table[] The manifests that it would begin with.
---@field sweep? fun(step: kflua.Step) Deals with what earlier drivers left.
---@field run fun(step: kflua.Step): kflua.Result
---@field rechecks? boolean It is run even when adopted, and calls `step:begin` if it finds a change.
---@field complete? fun(step: kflua.Step, result: kflua.Result) Adds to a result what is recorded apart from it.

---@class kflua.Progress
---@field total integer
---@field succeeded integer
---@field failed integer
---@field running integer
---@field adopted integer
---@field note? string

---@class kflua.Step
---@field run kflua.Run
---@field name string
---@field label string
---@field kind string
---@field options table
---@field options_digest string
---@field bundle? kflua.Bundle
---@field history kflua.History
---@field identity string
---@field plan kflua.Plan
---@field branch kflua.Branch
---@field execution integer 0 until it has begun or been adopted.
---@field stamp? kflua.Stamp Of that execution.
---@field parent? string The search that it is a trial of.
---@field task kflua.core.Task
---@field status kflua.Status
---@field progress? kflua.Progress
---@field began number
---@field result? kflua.Result
---@field adopted? boolean
---@field is_swept? boolean What earlier drivers left of it has been dealt with.
---@field observed? boolean Somebody has asked how it ended.
---@field last_attempt? kflua.Result
---@field problems { index?: integer, message: string }[] With tidying up.
---@field quota_wait? kflua.AttemptStatus
---@field quota_turn kflua.Semaphore
---@field log_problem? boolean
---@field objective? string
---@field find_metrics? fun(line: string): any[]?
---@field on_metric? fun(name: string, value: number)
---@field on_attempt? fun()
---@field private spec kflua.StepSpec
---@field private facts kflua.PlanFacts
---@field private has_begun? boolean This driver has recorded its start.
---@field private started? boolean
---@field private error? any What ended it, if that was not an attempt.
local Step = {}
Step.__index = Step

---@param name string
---@param fields table
function Step:emit(name, fields) events.emit(self.run, tables.merge(fields, { event = name, step = self.name })) end

function Step:show()
  if self.adopted and self.parent then return end -- its search speaks for it
  if self.run.options.display then self.run.options.display:changed(self) end
end

---@param status kflua.Status
function Step:report(status)
  local old = self.status
  if status.state == old.state and status.reason == old.reason and status.message == old.message then return end
  self.status =
    { state = status.state, reason = status.reason, message = status.message and format.clip(status.message, 1000) }
  self.run.record:add { type = "status", step = self.name, status = self.status, time = core.time.now() }
  self:show()
  if status.state == "Running" and not self.started then
    self.started = true
    self:emit("step.started", {})
  elseif status.state == "Waiting" and status.reason ~= "Starting" and status.reason ~= "Retrying" then
    self:emit("step.waiting", { reason = status.reason, message = status.message })
  end
end

---@param result kflua.Result Of the attempt that has failed.
---@param index? integer
function Step:retrying(result, index)
  if not index then
    if not self.started and result.started_at then self:emit("step.started", {}) end
    self.status, self.started = { state = "Waiting", reason = "Starting" }, false
  end
  if self.run.options.display then self.run.options.display:retrying(self, result, index) end
  self:emit("step.retrying", { reason = result.reason, message = result.message, result = result, index = index })
end

--- Whether an error means that the driver cannot go on. The run then detaches: its jobs are not at fault.
---@param err any
---@return boolean
function Step:is_fatal(err)
  local cause = core.cancelled() or err
  if core.is_error(cause) and FATAL[cause.kind] and not core.cancelled() then self.run:abort(cause) end
  return core.is_error(cause) and cause.detached == true
end

--- Makes the execution that the record has of this step the one that the script hears of.
---@private
function Step:take_execution()
  local recorded = self.run.record.history.steps[self.name]
  self.execution, self.stamp = recorded.execution, { step = self.name, serial = recorded.serial }
end

--- Records how the step is defined, for the next resume to compare.
---@private
---@param entry table
---@return integer position
function Step:describe(entry)
  local record, facts = self.run.record, self.facts
  if self.bundle then self.bundle:list_in(record) end
  entry.step, entry.dependencies, entry.limits = self.name, facts.dependencies, facts.limits
  entry.fingerprint, entry.parts = facts.fingerprint.digest, facts.fingerprint.parts
  return record:add(entry)
end

---@private
function Step:adopt()
  local old = self.plan.old --[[@as kflua.StepRecord]]
  if not old.parts or old.is_retired then self:describe { type = "adopt" } end
  self.adopted = true
  self:take_execution()
end

--- Records a start. What it supersedes is void from then on, so that is written before anything is created.
---@param plan kflua.Plan
function Step:begin(plan)
  local record, old = self.run:open(true).record, plan.old
  context.admit(self.branch, plan)
  if plan.reason and not self.parent then
    self.run.log:write("info", ("%s: %s"):format(self.name, plan.reason), { step = self.name })
  end
  local after = {}
  for i, name in ipairs(core.keys(self.history)) do
    after[name] = i <= MAX_RECORDED_DEPENDENCIES and self.history[name] or nil
  end
  local position = self:describe {
    type = "step",
    kind = self.kind,
    identity = self.identity,
    after = after,
    execution = plan.execution,
    parent = self.parent,
    size = self.spec.size,
    creates = self.spec.creates,
    details = self.spec.details,
    time = old and plan.action == "continue" and old.time or core.time.now(),
  }
  self.plan, self.adopted, self.has_begun = plan, nil, true
  self:take_execution()
  if old and plan.action ~= "continue" then record:flush(position) end
  self:show()
end

--- Gives the script its own copy, with nothing missing that it may expect.
---@param recorded kflua.Result
---@return kflua.Result
function Step.present(recorded)
  local result = core.copy(recorded)
  result.metrics, result.log_tail, result.attempts = result.metrics or {}, result.log_tail or "", result.attempts or 0
  if result.outputs == nil then result.outputs = {} end
  return result
end

---@private
---@param recorded kflua.Result
---@return kflua.Result
function Step:take_result(recorded)
  local result = Step.present(recorded)
  if self.spec.complete and self.stamp then self.spec.complete(self, result) end
  self.result, self.status = result, result
  return result
end

---@private
---@param result kflua.Result
function Step:finish(result)
  if #self.problems > 0 then
    local summary = format.indent(require("kflua.engine.step.summary")(self.problems), "  ")
    self.run.log:write(
      "warn",
      ("%s: some of its objects could not be cleaned up:\n%s"):format(self.name, summary),
      nil,
      true
    )
    result = tables.merge(result, { cleanup_errors = summary })
  end
  if self.has_begun then
    self.run.workspace:review()
    local entry = { type = "result", step = self.name, result = result, scope = self.facts.scope }
    self.run.record:flush(self.run.record:add(entry))
  end
  result = self:take_result(result)
  self:show()
  if result.state == "Cancelled" then return end
  context.observe(self.stamp) -- for the steps that a handler starts
  if self.adopted then return self:emit("step.adopted", { reason = result.reason, result = result }) end
  if not self.started and result.started_at then self:emit("step.started", {}) end
  self:emit(
    result.state == "Failed" and "step.failed" or "step.succeeded",
    { reason = result.reason, message = result.message, result = result }
  )
end

---@private
---@return kflua.Result
function Step:execute()
  local spec = self.spec
  if self.plan.action == "adopt" then
    self:adopt()
  else
    self:begin(self.plan)
  end
  if spec.sweep then spec.sweep(self) end
  self.is_swept = true
  if self.adopted and not spec.rechecks then return self.plan.old.result end
  if not self.adopted then self.run.workspace:prepare() end
  if self.bundle then self.bundle:upload(self.run) end
  return spec.run(self)
end

--- The result of a step that an error or a cancellation has ended.
---@private
---@param err any
---@return kflua.Result
function Step:result_of_error(err)
  if self.last_attempt and self.last_attempt.state == "Succeeded" then return self.last_attempt end
  if self.adopted and not self.spec.rechecks and core.cancelled() then return self.plan.old.result end
  if not self.has_begun then -- the record keeps what it had, and nothing that follows from this can be adopted
    self.adopted, self.execution, self.stamp = nil, 0, { step = self.name, serial = math.maxinteger }
  end
  local result = tables.merge(self.last_attempt, { message = format.clip(tostring(err), 4000) })
  result.state, result.reason, result.finished_at = "Cancelled", nil, core.time.now()
  if not core.cancelled() then
    self.error, result.state = err, "Failed"
    result.reason = core.is_error(err) and err.status and "ConfigError" or "Error"
  end
  return result
end

---@private
function Step:perform()
  context.update { branch = self.branch }
  local ok, result = pcall(self.execute, self)
  if not ok then
    if self:is_fatal(result) then return end
    if not self.run.record then return self.run:abort(result) end
    if not self.stamp and core.cancelled() then return end
    result = self:result_of_error(result)
  end
  local finished, err = pcall(core.shield, tasks.GRACE, self.finish, self, result)
  if core.cancelled() then self.observed = true end -- a failure at the moment of a cancel is of interest to nobody
  if not finished and not self:is_fatal(err) then error(err, 0) end
end

--- Waits for the step to end.
---@return kflua.Result
function Step:join()
  self.task:join()
  if self.result then return self.result end
  local ok, err = self.task:outcome() -- it was cancelled before it began, or the run is detaching
  if core.cancelled() or not ok and not core.is_error(err, "Cancelled") then error(core.cancelled() or err, 0) end
  if self.plan.action == "retry" and not self.has_begun then -- as the loser of a recorded race, it stays as it was
    self.observed = true
    self:take_execution()
    return self:take_result(self.plan.old.result)
  end
  self.result = Step.present { state = "Cancelled", message = "it was cancelled" }
  return self.result
end

--- Whether it has failed with nobody asking, and not as the loser of a race.
---@return boolean
function Step:is_unobserved_failure()
  if self.observed or not self.result or self.result.state ~= "Failed" then return false end
  return not context.is_under(self.branch, function(branch) return branch.has_lost end)
end

--- The error that stands for a result that is no success.
---@return any
function Step:failure()
  local result = self.result --[[@as kflua.Result]]
  if self.error then return self.error end
  local fields = { step = self.name, result = result, reason = result.reason, exit_code = result.exit_code }
  if result.state == "Cancelled" then
    return core.error("Cancelled", ("step '%s' was cancelled"):format(self.name), fields)
  end
  local message = ("step '%s' failed%s%s: %s"):format(
    self.name,
    result.attempts > 1 and not self.progress and (" after %d attempts"):format(result.attempts) or "",
    result.reason ~= "Error" and (" (%s)"):format(result.reason) or "",
    result.message
  )
  if result.log_tail ~= "" then
    message = ("%s\nIts last lines:\n%s"):format(message, format.indent(result.log_tail --[[@as string]], "  "))
  end
  return core.error("Failed", message, fields)
end

--- Whatever can be refused is refused here, before the step has created anything.
---@private
---@return table? mutations What policies change in what it runs.
function Step:vet()
  local session, manifests = self.run:session(), self.spec.sample and self.spec.sample(self) or {}
  local policy, dry_run, violations = #session:policies() > 0 and require "kflua.session.policy", session.dry_run, {}
  local mutations = {}
  for i, manifest in ipairs(manifests) do
    local report = policy and policy.run(session:policies(), manifest)
    if report then
      mutations[#mutations + 1] = fingerprint.of_mutation(manifest, report.object)
      manifests[i] = report.object
      tables.append(violations, report.violations)
      if dry_run then tables.append(dry_run.warnings, report.warnings) end
    end
  end
  if #violations > 0 then
    if not (dry_run and self.run.options.checking) then error(require("kflua.session.policy").denial(violations)) end
    tables.append(dry_run.violations, violations)
  end
  if dry_run then
    local maps = self.bundle
      and not self.run.uploaded[self.bundle.digest]
      and self.bundle:manifests(self.run.id, function(name) return self.run:metadata(name) end)
    for _, manifest in ipairs(tables.append(maps or {}, manifests)) do
      dry_run:add(require("kflua.kube.shape")(manifest))
    end
    if self.bundle then self.run.uploaded[self.bundle.digest] = true end
    return nil
  end
  for _, manifest in ipairs(manifests) do
    for _, use in ipairs(manifest.kind ~= "TrainJob" and require("kflua.kube.pods").find(manifest) or {}) do
      local problem = self.run:backend():check_pod(use.spec)
      if problem then core.misuse(("step '%s': %s"):format(self.name, problem)) end
    end
  end
  return tables.unless_empty(mutations)
end

--- What a resume goes by.
---@private
---@param traits table
---@param is_retried boolean Within kf.retry, which has heard of the earlier try's failure and yet keeps its successes.
---@return kflua.PlanFacts
function Step:gather_facts(traits, is_retried)
  local run, spec, current, keeps_failure = self.run, self.spec, context.get(), false
  for _, gate in ipairs(context.gates(current.branch)) do
    keeps_failure = keeps_failure or gate.keeps_failures or false
  end
  local function mentions_workspace()
    local text = core.json.encode(spec.computation) .. (self.bundle and self.bundle:text() or "")
    return text:lower():find("workspace", 1, true) ~= nil
  end
  return {
    kind = spec.kind,
    fingerprint = fingerprint.new(spec.kind, spec.computation, traits),
    history = current.history,
    dependencies = context.digest(current.history),
    latest = not is_retried and current.latest or nil,
    scope = tables.digest(spec.scope or false),
    limits = tables.digest(tables.map(LIMITS, function(name) return spec.options[name] or false end)):sub(1, 8),
    keeps_failure = keeps_failure,
    lacks_workspace = function(old) return run.workspace:was_lost_to(old, mentions_workspace) end,
    files_of = function(digest)
      if self.bundle and digest == self.bundle.digest then return self.bundle.listing end
      return run.record.history.values["files/" .. digest]
    end,
  }
end

---@param run kflua.Run
---@param spec kflua.StepSpec
---@return kflua.Handle
function Step.start(run, spec)
  local name, current = spec.options.name, context.get()
  if run:session().dry_run and core.cancelled() then error(core.cancelled(), 0) end
  local namesake, trial = run:open().steps[name], current.trial or {}
  if namesake and not (current.retrying and namesake.task and namesake.task:done()) then
    core.misuse(("there is already a step named '%s' in this run"):format(name))
  end
  local self = setmetatable({
    run = run,
    spec = spec,
    name = name,
    label = naming.label(name),
    kind = spec.kind,
    options = spec.options,
    bundle = spec.bundle,
    history = current.history,
    branch = { parent = current.branch, is_step = true },
    execution = 0,
    parent = trial.search,
    objective = trial.objective,
    find_metrics = trial.find_metrics,
    status = { state = "Waiting", reason = "Starting" },
    began = core.now(),
    problems = {},
    quota_turn = Semaphore.new(1),
  }, Step)
  local traits = tables.merge(spec.traits, { reading = trial.reading })
  self.facts = self:gather_facts(traits, namesake ~= nil)
  self.identity = plans.first_identity(self.facts)
  self.options_digest =
    tables.digest { spec.options.memory or false, spec.options.cpu or false, spec.options.timeout or false }
  traits.policies = self:vet()
  if traits.policies then self.facts = self:gather_facts(traits, namesake ~= nil) end
  self.plan = plans.make(run.record and run.record.history.steps[name], self.facts)
  self.identity = self.plan.identity
  if not run:session().dry_run then self.task = core.spawn("step", self.perform, self) end
  if namesake then namesake.observed = true end
  run.steps[name], run.order[#run.order + 1] = self, self
  return handle.new(self)
end

--- Starts a step that is a single unit, with attempts.
---@param run kflua.Run
---@param spec table As for `start`, without the functions. Its `companions(step)` gives objects that outlive attempts.
---@param workload kflua.Workload
---@return kflua.Handle
function Step.start_single(run, spec, workload)
  local attempts = require "kflua.engine.attempt"
  function spec.sample(step)
    local attempt = attempts.new(step, { workload = workload, identity = step.identity }, 1, step.options)
    return tables.append(spec.companions and spec.companions(step) or {}, attempt.manifests)
  end
  function spec.sweep(step)
    require("kflua.engine.attempt.tidy").sweep(step, function(index) return not index and step.identity or nil end)
  end
  function spec.run(step)
    for _, manifest in ipairs(spec.companions and spec.companions(step) or {}) do
      require("kflua.record.objects").keep(run, manifest)
    end
    return attempts.run(
      step,
      { workload = workload, identity = step.identity, report = function(status) step:report(status) end }
    )
  end
  return Step.start(run, spec)
end

return Step
