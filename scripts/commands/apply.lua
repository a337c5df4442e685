local kf = require "kflua"

local DONE = { create = "created", update = "updated", replace = "replaced", none = "unchanged" }

---@type kflua.CommandScript
return {
  summary = "Create or update objects, and wait until the new jobs among them have succeeded.",
  example = "kflua apply -f job.yaml --replace",
  acts_on = { "dry-run" },
  arguments = function(parser)
    parser:option("-f --filename", "Manifests, or - for standard input."):argname("FILE"):count("+")
    parser:flag("--replace", "Delete and create an object whose immutable field differs.")
    parser:flag("--no-wait", "Do not wait for jobs.")
    parser:option("--timeout", "For each job (default: 40m)."):argname("TIME")
  end,
  run = function(args)
    -- All is planned first, so that a denial or an immutable field leaves nothing half done.
    local manifests, plans = {}, kf.list()
    for _, path in ipairs(args.filename) do
      for _, manifest in ipairs(kf.manifests(path)) do
        local plan = kf.resource.plan(manifest)
        if plan.action == "replace" and not args.replace then
          error(kf.error("Failed", kf.resource.describe(plan) .. "--replace does that"))
        end
        manifests[#plans + 1], plans[#plans + 1] = manifest, plan
      end
    end
    local lines, options = {}, { replace = args.replace, wait = not args.no_wait, timeout = args.timeout }
    for i, plan in ipairs(plans) do
      if plan.action ~= "none" then
        plan.id = select(2, kf.resource[plan.action == "create" and "create" or "update"](manifests[i], options))
      end
      lines[i] = ("%s %s %s\n"):format(plan.kind, plan.id:gsub("^/", ""), DONE[plan.action])
    end
    if not kf.setting("dry-run") then kf.show(plans, function() return table.concat(lines) end) end
  end,
}
