--- What all steps have in common: a name, an identity, adoption on a resume, a status, events and a result.
local Semaphore = require "kflua.task.semaphore"
local context = require "kflua.task.context"
local core = require "kflua.core"
local events = require "kflua.run.events"
local format = require "kflua.base.format"
local handle = require "kflua.step.handle"
local naming = require "kflua.run.naming"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local MAX_RECORDED_DEPENDENCIES = 50
local FATAL = tables.set "Unavailable Unauthorized TLS Storage LeaseLost"

--- What makes one kind of step.
---@class kflua.StepSpec
---@field kind string
---@field options table
---@field computation any Whatever its fingerprint covers.
---@field scope? any What it must also have had, to be adopted whole: an array's items, a search's size.
---@field bundle? kflua.Bundle
---@field size? integer
---@field creates? table The type and namespace of an object that it submits.
---@field details? table What a report needs to know of it.
---@field sample? fun(step: kflua.Step): table[] The manifests that it would begin with.
---@field sweep? fun(step: kflua.Step) Deals with what earlier drivers left.
---@field run fun(step: kflua.Step): kflua.Result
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
---@field execution integer
---@field parent? string The search that it is a trial of.
---@field task kflua.core.Task
---@field status kflua.Status
---@field progress? kflua.Progress
---@field began number
---@field result? kflua.Result
---@field adopted? boolean
---@field heeded? boolean Somebody has asked how it ended.
---@field last_attempt? kflua.Result
---@field problems { index?: integer, message: string }[] With tidying up.
---@field quota_wait? kflua.Reading
---@field quota_turn kflua.Semaphore
---@field log_problem? boolean
---@field objective? string
---@field find_metrics? fun(line: string): any[]?
---@field on_metric? fun(name: string, value: number)
---@field on_attempt? fun()
---@field private spec kflua.StepSpec
---@field private fingerprint string
---@field private started? boolean
---@field private error? any What ended it, if that was not an attempt.
local Step = {}
Step.__index = Step

---@param name string
---@param fields table
function Step:emit(name, fields) events.emit(self.run, tables.merge(fields, { event = name, step = self.name })) end

function Step:show()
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

---@private
---@param old kflua.StepRecord
---@return string
function Step:why_again(old)
  if old.fingerprint ~= self.fingerprint then
    return "runs again, because its image, command, env or files have changed"
  end
  if old.identity ~= self.identity then
    for name, execution in tables.sorted(self.history) do
      if old.after[name] and old.after[name] ~= execution then return ("runs again, because %s has"):format(name) end
    end
    return "runs again, because the steps before it have changed"
  end
  if not old.result then return "adopted, and carries on" end
  if old.result.state == "Succeeded" then return "carries on, because it has more to do" end
  return old.result.state == "Failed" and "runs again, because it had failed" or "runs again, because it was cancelled"
end

--- Takes the recorded result if it still holds, or else records a start.
---@private
---@return kflua.Result? adopted
function Step:begin()
  local record, scope = self.run:open(true).record, tables.digest(self.spec.scope or false)
  local old = record.history.steps[self.name]
  local is_same = old and old.identity == self.identity
  if is_same and old.result and old.result.state == "Succeeded" and old.scope == scope then
    self.execution, self.adopted = old.execution, true
    return old.result
  end
  if old and not self.parent then
    self.run.log:write("info", ("%s: %s"):format(self.name, self:why_again(old)), { step = self.name })
  end
  self.execution = not old and 1 or is_same and not old.result and old.execution or old.execution + 1
  local after = {}
  for i, name in ipairs(core.keys(self.history)) do
    after[name] = i <= MAX_RECORDED_DEPENDENCIES and self.history[name] or nil
  end
  record:add {
    type = "step",
    step = self.name,
    kind = self.kind,
    identity = self.identity,
    fingerprint = self.fingerprint,
    after = after,
    execution = self.execution,
    parent = self.parent,
    size = self.spec.size,
    creates = self.spec.creates,
    details = self.spec.details,
    time = old and old.execution == self.execution and old.time or core.time.now(),
  }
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
---@param result kflua.Result
function Step:finish(result)
  if #self.problems > 0 then
    local summary = format.indent(require("kflua.step.summary")(self.problems), "  ")
    self.run.log:write(
      "warn",
      ("%s: some of its objects could not be cleaned up:\n%s"):format(self.name, summary),
      nil,
      true
    )
    result = tables.merge(result, { cleanup_errors = summary })
  end
  if not self.adopted then
    self.run.record:flush(self.run.record:add {
      type = "result",
      step = self.name,
      result = result,
      scope = tables.digest(self.spec.scope or false),
    })
  end
  result = Step.present(result)
  if self.spec.complete then self.spec.complete(self, result) end
  self.result, self.status = result, result
  self:show()
  if self.adopted or result.state == "Cancelled" then return end
  if not self.started and result.started_at then self:emit("step.started", {}) end
  self:emit(
    result.state == "Failed" and "step.failed" or "step.succeeded",
    { reason = result.reason, message = result.message, result = result }
  )
end

---@private
function Step:perform()
  local ok, result = pcall(function()
    local adopted = self:begin()
    if not adopted then self:show() end
    if self.spec.sweep then self.spec.sweep(self) end
    if adopted then return adopted end
    local workspace = self.run:backend():workspace(self.run.id, self.run:session().settings.workspace)
    if workspace and not workspace.claim then core.fs.make_folder(workspace.path) end
    if self.bundle then self.bundle:upload(self.run) end
    return self.spec.run(self)
  end)
  if not ok then
    local err = result
    if self:is_fatal(err) or not self.execution then return self.run.record or self.run:abort(err) end
    local is_cancelled = core.cancelled() ~= nil
    local ending = {
      state = is_cancelled and "Cancelled" or "Failed",
      message = format.clip(tostring(err), 4000),
      finished_at = core.time.now(),
    }
    result, self.error = tables.merge(self.last_attempt, ending), not is_cancelled and err or nil
    result.reason = not is_cancelled and (core.is_error(err) and err.status and "ConfigError" or "Error") or nil
    if self.last_attempt and self.last_attempt.state == "Succeeded" then
      result, self.error = self.last_attempt, nil
    end
    self.adopted = nil
  end
  local finished, err = pcall(core.shield, tasks.GRACE, self.finish, self, result)
  if not finished and not self:is_fatal(err) then error(err, 0) end
end

--- Waits for the step to end.
---@return kflua.Result
function Step:join()
  self.task:join()
  if not self.result then -- it was cancelled before it began, or the run is detaching
    local ok, err = self.task:outcome()
    if core.cancelled() or not ok and not core.is_error(err, "Cancelled") then error(core.cancelled() or err, 0) end
    self.result, self.execution =
      Step.present { state = "Cancelled", message = "it was cancelled" }, self.execution or 0
  end
  return self.result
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
function Step:vet()
  local session, manifests = self.run:session(), self.spec.sample and self.spec.sample(self) or {}
  local policy, preview, violations = #session:policies() > 0 and require "kflua.policy", session.preview, {}
  for i, manifest in ipairs(manifests) do
    local report = policy and policy.run(session:policies(), manifest)
    if report then
      manifests[i] = report.object
      tables.append(violations, report.violations)
      if preview then tables.append(preview.warnings, report.warnings) end
    end
  end
  if #violations > 0 then
    if not (preview and self.run.options.checking) then error(require("kflua.policy").denial(violations)) end
    tables.append(preview.violations, violations)
  end
  if preview then
    local maps = self.bundle
      and not self.run.uploaded[self.bundle.digest]
      and self.bundle:manifests(self.run.id, function(name) return self.run:metadata(name) end)
    for _, manifest in ipairs(tables.append(maps or {}, manifests)) do
      preview:add(require("kflua.kube.shape")(manifest))
    end
    if self.bundle then self.run.uploaded[self.bundle.digest] = true end
    return
  end
  for _, manifest in ipairs(manifests) do
    for _, use in ipairs(manifest.kind ~= "TrainJob" and require("kflua.kube.pods").find(manifest) or {}) do
      local problem = self.run:backend():check_pod(use.spec)
      if problem then core.misuse(("step '%s': %s"):format(self.name, problem)) end
    end
  end
end

---@param run kflua.Run
---@param spec kflua.StepSpec
---@return kflua.Handle
function Step.start(run, spec)
  local name, current = spec.options.name, context.get()
  if run:session().preview and core.cancelled() then error(core.cancelled(), 0) end
  local fingerprint = tables.digest { spec.kind, spec.computation }
  if current.on_start then current.on_start(fingerprint) end
  local namesake = run:open().steps[name]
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
    parent = current.parent,
    fingerprint = fingerprint,
    status = { state = "Waiting", reason = "Starting" },
    began = core.now(),
    problems = {},
    quota_turn = Semaphore.new(1),
  }, Step)
  self.identity = tables.digest { self.fingerprint, current.history }
  self.options_digest =
    tables.digest { spec.options.memory or false, spec.options.cpu or false, spec.options.timeout or false }
  self:vet()
  if not run:session().preview then self.task = core.spawn("step", self.perform, self) end
  if namesake then namesake.heeded = true end
  run.steps[name], run.order[#run.order + 1] = self, self
  return handle.new(self)
end

--- Starts a step that is a single unit, with attempts.
---@param run kflua.Run
---@param spec table As for `start`, without the functions. Its `companions(step)` gives objects that outlive attempts.
---@param workload kflua.Workload
---@return kflua.Handle
function Step.start_single(run, spec, workload)
  local attempts = require "kflua.attempt"
  function spec.sample(step)
    local attempt = attempts.new(step, { workload = workload, identity = step.identity }, 1, step.options)
    return tables.append(spec.companions and spec.companions(step) or {}, attempt.manifests)
  end
  function spec.sweep(step)
    require("kflua.attempt.tidy").sweep(step, function(index) return not index and step.identity or nil end)
  end
  function spec.run(step)
    for _, manifest in ipairs(spec.companions and spec.companions(step) or {}) do
      require("kflua.run.objects").keep(run, manifest)
    end
    return attempts.run(
      step,
      { workload = workload, identity = step.identity, report = function(status) step:report(status) end }
    )
  end
  return Step.start(run, spec)
end

return Step
