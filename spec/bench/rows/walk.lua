local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local kf = require "kflua"

local WALK = 'local n = 0 for pod in kf.client():each("pods") do n = n + #pod.spec.containers end print(n .. " pods")'
local LOADS = 'import json, sys; print(len(json.loads(open(sys.argv[1], "rb").read())["items"]), "pods")'

--- The CPU seconds to decode, and to encode.
local function time_codec(library, text, size)
  collectgarbage()
  local started = os.clock()
  local value = library.decode(text)
  local decoding = os.clock() - started
  collectgarbage()
  started = os.clock()
  local written = library.encode(value)
  local encoding = os.clock() - started
  assert(#value.items == size and #written > #text * 0.95)
  return decoding, encoding
end

--- The median ratios to lua-cjson's times, with which it takes turns.
local function compare_codecs(text, size)
  local decoding, encoding = {}, {}
  for i = 0, 7 do
    local decode, encode = time_codec(kf.json, text, size)
    local their_decode, their_encode = time_codec(require "cjson", text, size)
    decoding[i], encoding[i] = decode / their_decode, encode / their_encode
  end
  return bench.quantile(decoding, 0.5), bench.quantile(encoding, 0.5)
end

bench.row("Walk 10,000 pods of 5.5 kB with client:each, and decode and encode them", function()
  local walkers, texts = {}, {}
  for _, size in ipairs { 1000, 10000 } do
    local client = cluster.namespace()
    bench.each(size, function(i) client:create(bench.pod("p" .. i, 2000)) end)
    texts[size] =
      bench.run(bench.kubectl("get", "--raw", ("/api/v1/namespaces/%s/pods"):format(client.namespace))).stdout
    local words = bench.kflua("-n", client.namespace, bench.script("walk.lua", WALK))
    walkers[size] = bench.command("kflua, " .. size, words, size .. " pods")
  end
  local loads = { "/usr/bin/python3", "-c", LOADS, bench.box:write("pods.json", texts[10000]) }
  local small, large, python =
    bench.compare(5, walkers[1000], walkers[10000], bench.command("Python's json.loads", loads, "10000 pods"))
  bench.figure("kB a pod", #texts[10000] / 1e7)
  bench.figure("CPU, to json.loads'", large.cpu / python.cpu, 0.5)
  bench.figure("RSS, MiB", large.rss, 40)
  bench.figure("CPU for ten times the work, times", large.cpu / small.cpu, 12)
  bench.figure("RSS for ten times the work, times", large.rss / small.rss, 1.25)
  for _, size in ipairs { 1000, 10000 } do
    local decoding, encoding = compare_codecs(texts[size], size)
    bench.figure(("decoding %d, to lua-cjson's"):format(size), decoding, 1)
    bench.figure(("encoding %d, to lua-cjson's"):format(size), encoding, 1)
  end
end)
