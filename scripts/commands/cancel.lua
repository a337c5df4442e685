local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Stop a run's unfinished steps. It can be resumed.",
  example = "kflua cancel pipeline-3fa9c1",
  acts_on = { "dry-run" },
  arguments = function(parser)
    parser:argument("name", "A run's id.")
    parser:argument("step"):args("?"):hidden(true) -- as `logs` takes one, people give it
  end,
  run = function(args)
    if args.step then
      error(kf.error("Usage", ("cancel takes one whole run, and no step: leave out '%s'"):format(args.step)))
    end
    local result = { id = args.name, cancelled = kf.runs.cancel(args.name) }
    local news = kf.setting("dry-run") and "would be cancelled" or "cancelled"
    if not result.cancelled then news = "had already ended" end
    kf.show(result, function() return ("run %s %s\n"):format(args.name, news) end)
  end,
}
