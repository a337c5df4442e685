--- Builds a C host against the library under test, with its sanitizers, and gives the program's path.
local shell = require "spec.support.shell"

local COMMAND =
  "cc -g -Wall -Wextra -Werror %s -Icore/include %s -o %s -L%s -Wl,-rpath,%s -lkflua -pthread $(pkg-config --cflags --libs lua5.4)"

return function(source)
  local sanitizers, build = os.getenv("KFLUA_TEST_SANITIZED"), shell.quote(shell.build)
  local program = shell.sandbox().path .. "/" .. source:match("([^/]*)%.c$")
  local flags = sanitizers and "-fsanitize=" .. sanitizers or ""
  assert(os.execute(COMMAND:format(flags, source, shell.quote(program), build, build)))
  return program
end
