local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local proxy = require "spec.support.proxy"

bench.row("Cold start, and get one pod", function()
  cluster.admin():create(bench.pod("the-pod", 800))
  local ours = bench.command(
    "kflua",
    31,
    bench.kflua(bench.script("get.lua", 'print(kf.client():get("pod", "the-pod").metadata.name)')),
    "the-pod"
  )
  local kubectl = bench.command("kubectl", 31, bench.kubectl("get", "pod", "the-pod", "-o", "name"), "the-pod")
  local curl = bench.command("curl", 31, {
    "curl",
    "-sf",
    "--cacert",
    proxy.file("pki/ca.crt"),
    "--cert",
    proxy.file("pki/admin.crt"),
    "--key",
    proxy.file("pki/admin.key"),
    proxy.text("server") .. "/api/v1/namespaces/default/pods/the-pod",
  }, "the-pod")
  bench.figure("CPU, to kubectl's", ours.cpu / kubectl.cpu, 0.3)
  bench.figure("CPU, to curl's", ours.cpu / curl.cpu)
  bench.figure("RSS, MiB", ours.rss, 16)
end)
