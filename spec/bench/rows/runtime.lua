local bench = require "spec.bench"
local shell = require "spec.support.shell"

bench.row("An embedded runtime", function()
  local program, build, slowest = bench.box.path .. "/embedding", shell.quote(shell.build), 0
  local compile =
    "cc -O2 -Icore/include spec/hosts/embedding.c -o %s -L%s -Wl,-rpath,%s -lkflua -pthread $(pkg-config --cflags --libs lua5.4)"
  assert(os.execute(compile:format(shell.quote(program), build, build)))
  bench.figure(
    "MiB for one that waits in a script",
    bench.run({ program, "idle" }).stdout:match("KiB each: (%d+)") / 1024,
    1
  )
  for _ = 1, 20 do
    for seconds in bench.run({ program, "cancel" }).stdout:gmatch("cancelled in (%S+)") do
      slowest = math.max(slowest, tonumber(seconds))
    end
  end
  bench.figure("slowest of 60 cancels, ms", slowest * 1000, 100)
end)
