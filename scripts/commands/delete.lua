local kf = require "kflua"

---@param args table
---@return { kind: string, name: string, delete: fun(): any }[]
local function targets(args)
  local list = {}
  for _, path in ipairs(args.filename) do
    for _, manifest in ipairs(kf.manifests(path)) do
      local metadata = manifest.metadata or {}
      local name = metadata.name or error(kf.error("Invalid", ("%s: a %s has no name"):format(path, manifest.kind)))
      local id = ("%s/%s"):format(metadata.namespace or "", name)
      -- The last first, as it may depend on those before it.
      table.insert(
        list,
        1,
        { kind = manifest.kind, name = name, delete = function() return kf.resource.delete(manifest, id) end }
      )
    end
  end
  for _, name in ipairs(args.names) do
    local target = { kind = "run", name = name }
    function target.delete()
      if not args.type and kf.runs.exists(name) then return kf.runs.delete(name) end
      target.kind = kf.jobs.delete(name, { type = args.type })
    end
    list[#list + 1] = target
  end
  return list
end

---@type kflua.CommandScript
return {
  summary = "Delete runs, jobs, or the objects in a file, and wait until they are gone.",
  aliases = { "del" },
  example = "kflua delete pipeline-3fa9c1\nkflua delete -f job.yaml",
  arguments = function(parser)
    parser:argument("names", "The ids of runs, or the names of jobs."):args("*")
    parser:option("-T --type", "The jobs' kind."):argname("KIND")
    parser:option("-f --filename", "Manifests, or - for standard input."):argname("FILE"):count("*")
  end,
  run = function(args)
    if #args.names + #args.filename == 0 then error(kf.error("Usage", "delete needs a name, or -f FILE")) end
    local deleted, lines, status = kf.list(), {}, 0
    for _, target in ipairs(targets(args)) do
      local ok, result = pcall(target.delete)
      if ok and result == false then
        lines[#lines + 1] = ("%s %s was not there\n"):format(target.kind, target.name)
      elseif ok then
        deleted[#deleted + 1] = { kind = target.kind, name = target.name }
        lines[#lines + 1] = ("%s %s %s\n"):format(
          target.kind,
          target.name,
          kf.setting("dry-run") and "would be deleted" or "deleted"
        )
      else
        kf.log.error(result)
        status = 1
      end
    end
    kf.show(deleted, function() return table.concat(lines) end)
    return status
  end,
}
