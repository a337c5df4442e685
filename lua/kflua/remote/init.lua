--- --remote and --schedule: the driver itself as a Job, or a CronJob, in the cluster.
local KEYS = require "kflua.base.labels"
local core = require "kflua.core"
local header = require "kflua.record.header"
local payload = require "kflua.remote.payload"
local naming = require "kflua.record.naming"
local origin = require "kflua.record.origin"
local pod_builder = require "kflua.engine.step.pod_builder"
local pod_security = require "kflua.session.pod_security"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local remote = {}

local WORKDIR, MAX_RESTARTS = "/kflua/work", 20

--- A driver that was stopped is started again, and resumes. One whose run has failed is not.
local FAILURE_POLICY = {
  rules = {
    { action = "Ignore", onPodConditions = { { type = "DisruptionTarget", status = "True" } } },
    { action = "FailJob", onExitCodes = { operator = "In", values = { 1, 2, 3 } } },
  },
}

---@param status integer
local function exit(status) error(core.error("Exit", "", { code = status, detached = true })) end

---@param run kflua.Run
---@param bundle kflua.Bundle
---@param name string What the bundle's ConfigMaps are named after.
---@param run_id string
---@return table
local function job_spec(run, bundle, name, run_id)
  local settings, literal = run:session().settings, require("kflua.engine.command").literal
  local command = {
    "kflua",
    "-q",
    "--backend=cluster",
    "--driver-pod=$(POD)",
    "--run-id=" .. run_id,
    "./" .. literal(run.options.script),
  }
  for param, value in tables.sorted(run.given) do
    command[#command + 1] = literal(("--%s=%s"):format(param, value))
  end
  local function field(variable, path) return { name = variable, valueFrom = { fieldRef = { fieldPath = path } } } end
  local container = {
    name = "main",
    image = settings.driver_image,
    command = command,
    workingDir = WORKDIR,
    env = {
      field("POD", "metadata.name"),
      field("JOB", "metadata.labels['batch.kubernetes.io/job-name']"),
      { name = "XDG_CONFIG_HOME", value = WORKDIR .. "/" .. payload.CONFIG },
      { name = "KFLUA_PATH", value = WORKDIR .. "/" .. payload.PATH },
      { name = origin.VARIABLE, value = literal(core.json.encode(run:origin(), { sorted = true })) },
    },
  }
  local work = { volume = { name = "work", emptyDir = core.object() }, path = WORKDIR }
  local mounts = tables.append({ work }, bundle:mounts(name, WORKDIR))
  tables.append(mounts, bundle:folder_mounts(work.volume))
  local spec = pod_builder.build {
    container = container,
    requests = { cpu = "50m", memory = "64Mi" },
    mounts = mounts,
    spec = { restartPolicy = "Never", serviceAccountName = settings.driver_account or naming.DRIVER_ACCOUNT },
  }
  pod_security.restrict(spec, settings.run_as_user)
  local labels -- a schedule's runs have no id yet, so their drivers label themselves
  if run_id == name then labels = { [KEYS.run] = run_id, [KEYS.step] = naming.DRIVER_STEP } end
  return {
    backoffLimit = MAX_RESTARTS,
    podFailurePolicy = FAILURE_POLICY,
    template = { metadata = { labels = labels }, spec = spec },
  }
end

--- Creates an object, or changes the one of that name.
---@param backend kflua.Backend
---@param manifest table
---@param owner? table
---@return table
local function put(backend, manifest, owner)
  local metadata = manifest.metadata
  if owner and owner.metadata.uid then
    metadata.ownerReferences =
      { { apiVersion = owner.apiVersion, kind = owner.kind, name = owner.metadata.name, uid = owner.metadata.uid } }
  end
  local resource = resources.by_type(backend, manifest.apiVersion, manifest.kind)
  local request = {
    verb = "create",
    resource = resource,
    namespace = backend.namespace,
    body = require("kflua.kube.shape")(manifest),
    skip_policies = true,
  }
  local ok, reply = tasks.try(backend.request, backend, request)
  if not core.is_error(reply, "AlreadyExists") then return tasks.unwrap(ok, reply) end
  local place = { resource = resource, namespace = backend.namespace, name = metadata.name, skip_policies = true }
  local labels = backend:request(tables.merge(place, { verb = "get" })).metadata.labels or {}
  if not (labels[KEYS.run] or labels[KEYS.script]) then error(reply, 0) end -- it is somebody else's
  return backend:request(tables.merge(place, { verb = "patch", patch_type = "merge", body = request.body }))
end

--- A schedule is named after its script, so another person's or another project's may have the same name.
---@param run kflua.Run
---@param name string
local function guard_schedule(run, name)
  local session = run:session()
  if session.dry_run then return end
  local ok, found = tasks.try(session:client().get, session:client(), "cronjobs", name)
  if not ok and found.kind ~= "NotFound" and found.kind ~= "Forbidden" then error(found, 0) end
  local theirs = ok and origin.of(found)
  local mine = run:origin() --[[@as kflua.Origin]]
  if not theirs or origin.is_same_person(theirs, mine) and theirs.path == mine.path then return end
  local message = ("the CronJob %s was made by %s"):format(name, origin.describe(theirs, mine))
  if not session.settings.run_id then
    error(
      core.error("Usage", ("%s; --run-id gives yours another name, and --run-id %s replaces it"):format(message, name))
    )
  end
  run.log:write("warn", message .. "; replacing it")
end

---@param run kflua.Run
---@param bundle kflua.Bundle
---@return string id
---@return string message
local function schedule(run, bundle)
  local backend, settings = run:backend(), run:session().settings
  local name = settings.run_id or naming.schedule(run.options.script)
  local labels = { [KEYS.script] = naming.label(run.options.script) }
  local spec = { schedule = settings.schedule, jobTemplate = { spec = job_spec(run, bundle, name, "$(JOB)") } }
  guard_schedule(run, name)
  local metadata = { name = name, labels = labels, annotations = origin.annotations(run:origin()) }
  local owner = put(backend, { apiVersion = "batch/v1", kind = "CronJob", metadata = metadata, spec = spec })
  for _, map in ipairs(bundle:manifests(name, function(own) return { name = own, labels = labels } end)) do
    put(backend, map, owner)
  end
  return name, ("the CronJob %s starts a run of %s at %s"):format(name, run.options.script, settings.schedule)
end

--- The header comes first, so that `get`, `logs -f` and `cancel` work before the driver has started.
---@param run kflua.Run
---@param bundle kflua.Bundle
---@return string id
---@return string message
local function launch(run, bundle)
  local backend, found = run:backend(), run:identify()
  local summary = found and header.summary(found, core.time.now())
  if found and summary and (summary.driver or header.has_remote_driver(backend, found)) then
    error(
      core.error("LeaseLost", ("run %s has a driver already: %s"):format(run.id, summary.driver or found.data.driver))
    )
  end
  local name = naming.new_driver(run.id)
  local waiting = header.new(run.id, run.options.script, { state = "Waiting", driver = name }, run:origin())
  local owner
  if found then
    local data = { state = "Waiting", driver = name, finished = core.null, message = core.null }
    owner = header.request(backend, run.id, { verb = "patch", patch_type = "merge", body = { data = data } })
  else
    owner = header.request(backend, run.id, { verb = "create", body = waiting })
  end
  local ok, err = tasks.try(function()
    for _, map in ipairs(bundle:manifests(run.id, function(own) return run.owner:metadata(own) end)) do
      put(backend, map, owner)
    end
    put(backend, {
      apiVersion = "batch/v1",
      kind = "Job",
      metadata = run.owner:metadata(name),
      spec = job_spec(run, bundle, run.id, run.id),
    }, owner)
  end)
  if not ok then
    local data = { state = "Failed", message = tostring(err), finished = core.time.format(nil, 3) }
    tasks.try(header.request, backend, run.id, { verb = "patch", patch_type = "merge", body = { data = data } })
    error(err, 0)
  end
  return run.id, ("run %s goes on in the cluster; follow it with: kflua logs -f %s"):format(run.id, run.id)
end

---@param run kflua.Run
---@param path string
local function submit(run, path)
  local session = run:session()
  local settings, account = session.settings, session.settings.driver_account or naming.DRIVER_ACCOUNT
  if path == "-" then error(core.error("Usage", "--remote needs the script in a file")) end
  if not settings.driver_image then
    error(core.error("Usage", "--remote needs an image that has kflua: use --driver-image"))
  end
  if not session.dry_run then
    if run:backend().name ~= "cluster" then error(core.error("Usage", "--remote needs a cluster")) end
    local _, err = tasks.try(session:client().get, session:client(), "serviceaccounts", account)
    if core.is_error(err, "NotFound") then
      error(
        core.error(
          "Usage",
          ("there is no service account %s: apply kflua's driver-role.yaml, or use --driver-account"):format(account)
        )
      )
    end
  end
  local start = settings.schedule and schedule or launch
  local id, message = start(run, payload.pack(run))
  if not session.dry_run then
    run.log:write("info", message)
    require("kflua").show({ id = id }, function() return id .. "\n" end)
  end
  exit(0)
end

--- Ends this process's run, in a way that no pcall of the script's can swallow.
---@param run kflua.Run
---@param fn function
---@param ... any
local function abort_on_error(run, fn, ...)
  local ok, err = pcall(fn, ...)
  if not ok then run:abort(err) end
  tasks.unwrap(ok, err)
end

--- Hands the run over to the cluster, and does not return.
---@param run kflua.Run
---@param path string
function remote.submit(run, path) abort_on_error(run, submit, run, path) end

--- The first thing that a remote driver does. A run that was cancelled stays so, though its Job tries again.
---@param run kflua.Run
function remote.take_over(run)
  abort_on_error(run, function()
    local backend, settings = run:backend(), run:session().settings
    local found = header.get(backend, settings.run_id --[[@as string]])
    if found and found.data.finished then exit(found.data.state == "Succeeded" and 0 or 1) end
    local labels = { [KEYS.run] = settings.run_id, [KEYS.step] = naming.DRIVER_STEP }
    local pod = {
      resource = resources.known.pods,
      namespace = backend.namespace,
      name = settings.driver_pod,
      skip_policies = true,
    }
    backend:request(
      tables.merge(pod, { verb = "patch", patch_type = "merge", body = { metadata = { labels = labels } } })
    )
    run:open(true).owner.lease:update { driver = os.getenv("JOB") }
  end)
end

return remote
