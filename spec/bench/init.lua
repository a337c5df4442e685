--- What the benchmarks share: measuring a process, and printing figures against their targets.
local core = require "kflua.core"
local kf = require "kflua"
local shell = require "spec.support.shell"
local tables = require "kflua.base.tables"

local bench = { box = shell.sandbox(), kubeconfig = os.getenv("KFLUA_TEST_CLUSTER") .. "/kubeconfig" }

local missed, count = false, 0

function bench.quantile(values, share)
  local sorted = tables.append({}, values)
  table.sort(sorted)
  return sorted[math.max(math.ceil(#sorted * share), 1)]
end

--- Starts a program. Its `own_pid` is the program's, and `finish()` gives its result with `cpu`, `wall` and `rss`.
function bench.start(words)
  count = count + 1
  local file = ("%s/measured-%d"):format(bench.box.path, count)
  local process = bench.box:spawn { os.getenv("TMPDIR") .. "/measure", file, table.unpack(words) }
  process.own_pid = shell.eventually("its pid", function() return (core.fs.read(file) or ""):match("^(%d+)\n") end)
  function process.finish(signal)
    if signal then os.execute(("kill -%s %s"):format(signal, process.own_pid)) end
    local result = process:wait(3600)
    assert(signal or result.status == 0, result.stderr)
    local cpu, wall, rss = core.fs.read(file):match("\n(%S+) (%S+) (%S+)")
    return tables.merge(result, { cpu = tonumber(cpu), wall = tonumber(wall), rss = tonumber(rss) })
  end
  return process
end

function bench.run(words) return bench.start(words).finish() end

function bench.kflua(...) return { shell.kflua, "--kubeconfig", bench.kubeconfig, ... } end

function bench.kubectl(...) return { "kubectl", "--kubeconfig", bench.kubeconfig, ... } end

--- A contender whose output shows that it did the work.
function bench.command(name, words, output)
  local function once()
    local result = bench.run(words)
    assert(result.stdout:find(output, 1, true), ("%s printed %s"):format(name, result.stdout:sub(1, 200)))
    return result
  end
  return { name = name, once = once }
end

--- Prints and gives each contender's medians, after a warm-up if there are several runs. They take turns, so that a
--- slow spell of the machine falls on all alike. A contender's `once` must check its work.
function bench.compare(runs, ...)
  local contenders, results = { ... }, {}
  for run = runs > 1 and 0 or 1, runs do
    results[run] = tables.map(contenders, function(contender) return contender.once() end)
  end
  return table.unpack(tables.map(contenders, function(contender, i)
    local function median(figure)
      return bench.quantile(tables.map(results, function(round) return round[i][figure] end), 0.5)
    end
    local cpu, wall, rss = median("cpu"), median("wall"), median("rss")
    print(("  %-44s CPU %8.3f s  wall %8.3f s  RSS %6.1f MiB  (%d runs)"):format(contender.name, cpu, wall, rss, runs))
    return { cpu = cpu, wall = wall, rss = rss }
  end))
end

function bench.figure(name, value, most)
  missed = missed or most and value > most or false
  print(
    ("  %-44s %9.3f%s"):format(
      name,
      value,
      most and ("  target %g: %s"):format(most, value <= most and "met" or "MISSED") or ""
    )
  )
end

function bench.row(title, body)
  io.stdout:setvbuf("line")
  print(title)
  body()
  os.exit(not missed, true)
end

--- A pod with about so many bytes of variables, which no scheduler takes.
function bench.pod(name, bytes)
  local env = {}
  for i = 1, bytes // 100 do
    env[i] = { name = "VARIABLE_" .. i, value = ("v"):rep(66) }
  end
  local container = { name = "main", image = "localhost/busybox:1", command = { "true" }, env = env }
  return {
    apiVersion = "v1",
    kind = "Pod",
    metadata = { name = name },
    spec = { schedulerName = "none", containers = { container } },
  }
end

--- Calls `fn(i)` for each i up to `size`, 16 at a time.
function bench.each(size, fn) require("kflua.task").each(size, 16, fn) end

--- What /proc says of a live process: its CPU seconds, its RSS in MiB, and how many descriptors it holds.
function bench.probe(pid)
  local folder = "/proc/" .. pid
  local function read(name)
    local file <close> = assert(io.open(folder .. "/" .. name))
    return file:read("a")
  end
  return {
    cpu = read("schedstat"):match("%d+") / 1e9,
    rss = read("status"):match("VmRSS:%s*(%d+)") / 1024,
    descriptors = #core.fs.list(folder .. "/fd"),
  }
end

function bench.script(name, source) return bench.box:write(name, 'local kf = require "kflua" ' .. source) end

function bench.json(name, value) return bench.box:write(name, kf.json.encode(value)) end

return bench
