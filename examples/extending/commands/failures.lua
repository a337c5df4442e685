local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "List the runs that have failed, and why.",
  arguments = function(parser) parser:option("--script", "Only this script's.") end,
  run = function(args)
    for _, run in ipairs(kf.runs.list()) do
      if run.state == "Failed" and run.script == (args.script or run.script) then
        print(run.id, run.message:match("[^\n]*"))
      end
    end
  end,
}
