--- `kflua completion`. It is no stock script, because it needs the parser of the whole command line.
local Session = require "kflua.session"

---@type kflua.CommandScript
return {
  summary = "Print completions for a shell.",
  example = "source <(kflua completion bash)",
  arguments = function(parser) parser:argument("shell", "bash, zsh or fish."):choices { "bash", "zsh", "fish" } end,
  run = function(args)
    local parser = require("kflua.cli.commands").parser(Session.current().scripts)
    io.stdout:write(parser[("get_%s_complete"):format(args.shell)](parser))
  end,
}
