local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local kf = require "kflua"

local WALK = 'local n = 0 for pod in kf.client():each("pods") do n = n + #pod.spec.containers end print(n .. " pods")'
local LOADS = 'import json, sys; print(len(json.loads(open(sys.argv[1], "rb").read())["items"]), "pods")'

--- The median CPU seconds to decode and to encode.
local function codec(library, text, size)
  local decoding, encoding = {}, {}
  for i = 0, 5 do
    collectgarbage()
    local started = os.clock()
    local value = library.decode(text)
    decoding[i] = os.clock() - started
    collectgarbage()
    started = os.clock()
    local written = library.encode(value)
    encoding[i] = os.clock() - started
    assert(#value.items == size and #written > #text * 0.95)
  end
  return bench.quantile(decoding, 0.5), bench.quantile(encoding, 0.5)
end

bench.row("Walk 10,000 pods of 5.5 kB with client:each, and decode and encode them", function()
  local walks, texts = {}, {}
  for _, size in ipairs { 1000, 10000 } do
    local client = cluster.namespace()
    bench.each(size, function(i) client:create(bench.pod("p" .. i, 2000)) end)
    texts[size] =
      bench.run(bench.kubectl("get", "--raw", ("/api/v1/namespaces/%s/pods"):format(client.namespace))).stdout
    walks[size] = bench.command(
      "kflua, " .. size,
      5,
      bench.kflua("-n", client.namespace, bench.script("walk.lua", WALK)),
      size .. " pods"
    )
  end
  local python = bench.command(
    "Python's json.loads",
    5,
    { "/usr/bin/python3", "-c", LOADS, bench.box:write("pods.json", texts[10000]) },
    "10000 pods"
  )
  bench.figure("kB a pod", #texts[10000] / 1e7)
  bench.figure("CPU, to json.loads'", walks[10000].cpu / python.cpu, 0.5)
  bench.figure("RSS, MiB", walks[10000].rss, 40)
  bench.figure("CPU for ten times the work, times", walks[10000].cpu / walks[1000].cpu, 12)
  bench.figure("RSS for ten times the work, times", walks[10000].rss / walks[1000].rss, 1.25)
  for _, size in ipairs { 1000, 10000 } do
    local decode, encode = codec(kf.json, texts[size], size)
    local their_decode, their_encode = codec(require "cjson", texts[size], size)
    bench.figure(("decoding %d, to lua-cjson's"):format(size), decode / their_decode, 1)
    bench.figure(("encoding %d, to lua-cjson's"):format(size), encode / their_encode, 1)
  end
end)
