local bench = require "spec.bench"
local cluster = require "spec.support.cluster"
local proxy = require "spec.support.proxy"

bench.row("Cold start, and get one pod", function()
  cluster.admin():create(bench.pod("the-pod", 800))
  local script = bench.script("get.lua", 'print(kf.client():get("pod", "the-pod").metadata.name)')
  local ca, certificate, key = proxy.file("pki/ca.crt"), proxy.file("pki/admin.crt"), proxy.file("pki/admin.key")
  local url = proxy.text("server") .. "/api/v1/namespaces/default/pods/the-pod"
  local ours, kubectl, curl = bench.compare(
    31,
    bench.command("kflua", bench.kflua(script), "the-pod"),
    bench.command("kubectl", bench.kubectl("get", "pod", "the-pod", "-o", "name"), "the-pod"),
    bench.command("curl", { "curl", "-sf", "--cacert", ca, "--cert", certificate, "--key", key, url }, "the-pod")
  )
  bench.figure("CPU, to kubectl's", ours.cpu / kubectl.cpu, 0.3)
  bench.figure("CPU, to curl's", ours.cpu / curl.cpu)
  bench.figure("RSS, MiB", ours.rss, 16)
end)
