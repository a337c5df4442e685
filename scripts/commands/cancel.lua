local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Stop a run's unfinished steps. It can be resumed.",
  example = "kflua cancel pipeline-3fa9c1",
  arguments = function(parser) parser:argument("name", "A run's id.") end,
  run = function(args)
    local result = { id = args.name, cancelled = kf.runs.cancel(args.name) }
    kf.show(
      result,
      function() return ("run %s %s\n"):format(args.name, result.cancelled and "cancelled" or "had already ended") end
    )
  end,
}
