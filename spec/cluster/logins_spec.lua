local cluster = require "spec.support.cluster"
local core = require "kflua.core"
local expect = require "spec.support.expect"
local kf = require "kflua"
local proxy = require "spec.support.proxy"
local shell = require "spec.support.shell"

local LIMITED = "system:serviceaccount:default:limited"
local WHO =
  [[local user = kf.client():create({ apiVersion = "authentication.k8s.io/v1", kind = "SelfSubjectReview" }).status.userInfo
  io.write(user.username, " ", table.concat(user.groups, ","))]]

cluster.describe("own", "a kubeconfig", function()
  local box, token, certificate

  before_each(function()
    box, token = shell.sandbox():script(WHO), { token = proxy.text("token") }
    certificate = { ["client-certificate"] = proxy.file("pki/admin.crt"), ["client-key"] = proxy.file("pki/admin.key") }
  end)

  local function try(own_cluster, user, env)
    return box:run { "-v", "--kubeconfig", proxy.kubeconfig(box, own_cluster, user), "p.lua", env = env }
  end

  local function who(...)
    local result = expect.exit(try(...), 0)
    expect.lacks(result.stderr, token.token)
    return result.stdout
  end

  local function plugin(version, status)
    local reply = kf.json.encode {
      apiVersion = "client.authentication.k8s.io/" .. version,
      kind = "ExecCredential",
      status = status,
    }
    box:write(
      "bin/plugin",
      ('#!/bin/sh\necho "$1 $EXTRA $KUBERNETES_EXEC_INFO" >info; printf %%s %s'):format(shell.quote(reply)),
      "755"
    )
    local exec =
      { command = "bin/plugin", args = { "a b" }, env = { { name = "EXTRA", value = "e" } }, provideClusterInfo = true }
    exec.apiVersion, exec.interactiveMode =
      "client.authentication.k8s.io/" .. version, version == "v1" and "Never" or nil
    return { exec = exec }
  end

  it("is merged from a list, in which the first wins and paths are each file's own", function()
    box:write("b/secret", token.token .. "\n")
    box:write("b/ca.pem", proxy.text("pki/ca.crt"))
    box:write(
      "a/config",
      "current-context: mine\ncontexts: [{ name: mine, context: { cluster: the-cluster, user: the-user } }]"
    )
    proxy.kubeconfig(
      box,
      { ["certificate-authority"] = "ca.pem" },
      { tokenFile = "secret", token = "stale" },
      "b/config"
    )
    proxy.kubeconfig(box, { server = "https://127.0.0.1:1" }, { token = "wrong" }, "c/config")
    expect.contains(box:ok({ "p.lua", env = { KUBECONFIG = "a/config::missing:b/config:c/config" } }).stdout, LIMITED)
  end)

  it("gives a certificate by file or inline, and impersonates", function()
    local inline = {
      ["client-certificate-data"] = core.base64_encode(proxy.text("pki/admin.crt")),
      ["client-key-data"] = core.base64_encode(proxy.text("pki/admin.key")),
    }
    expect.contains(who({}, inline), "system:masters")
    certificate.as, certificate["as-groups"] = "visitor", { "one", "two" }
    expect.contains(who({}, certificate), "visitor one,two")
  end)

  it("runs plugins of both versions, for a token or a certificate", function()
    expect.contains(who({}, plugin("v1", token)), LIMITED)
    expect.contains(box:read("info"), "a b e {")
    expect.contains(box:read("info"), proxy.text("server"))
    expect.contains(
      who(
        {},
        plugin(
          "v1beta1",
          { clientCertificateData = proxy.text("pki/admin.crt"), clientKeyData = proxy.text("pki/admin.key") }
        )
      ),
      "system:masters"
    )
  end)

  it("takes proxy-url, HTTPS_PROXY, tls-server-name and a path prefix", function()
    local front <close> = proxy.start()
    expect.contains(who({ ["proxy-url"] = front.control }, token), LIMITED)
    expect.contains(who({ ["tls-server-name"] = "kubernetes.default" }, token), LIMITED)
    local unreachable = {
      server = "https://kubernetes.invalid",
      ["insecure-skip-tls-verify"] = true,
      ["certificate-authority"] = kf.null,
    }
    expect.contains(who(unreachable, token, { HTTPS_PROXY = front.control }), LIMITED)
    who({ server = front.url .. "/prefix/" }, token)
    assert.is_true(front.counts().tunnel > 0 and front.counts().prefixed > 0)
  end)

  it("that cannot work gets the cause, and the entry at fault", function()
    local function openssl(words)
      assert(os.execute(("cd %s && openssl %s 2>/dev/null"):format(shell.quote(box.path), words)))
    end
    openssl(
      "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout other.key -out other.crt -subj /CN=other"
    )
    openssl(("req -new -key %s -subj /CN=127.0.0.1 -out old.csr"):format(proxy.file("pki/server.key")))
    openssl(
      ("x509 -req -in old.csr -CA %s -CAkey %s -days -1 -out old.crt"):format(
        proxy.file("pki/ca.crt"),
        proxy.file("pki/ca.key")
      )
    )
    local outdated <close> = proxy.start(box.path .. "/old.crt")
    local absent = plugin("v1", token)
    absent.exec.command, absent.exec.installHint = "no-such-plugin", "get it from your cloud"
    for _, case in ipairs {
      { { ["certificate-authority"] = "other.crt" }, token, "the-cluster", "unable to get local issuer" },
      { { ["tls-server-name"] = "wrong.invalid" }, token, "the-cluster", "no alternative certificate subject name" },
      { { server = outdated.url }, token, "the-cluster", "certificate has expired" },
      { { server = "https://127.0.0.1:1" }, token, "the-cluster", "cannot reach https://127.0.0.1:1" },
      { {}, absent, "the-user", "get it from your cloud" },
      { {}, { token = "hunter2" }, "the-user", "did not accept the credential" },
      { {}, { ["auth-provider"] = { name = "gcp" } }, "the-user", "use an exec plugin" },
    } do
      local result =
        try(case[1], case[2], { SSL_CERT_FILE = proxy.file("pki/ca.crt"), CURL_CA_BUNDLE = proxy.file("pki/ca.crt") })
      assert.not_equal(0, result.status)
      expect.contains(result.stderr:match("error: .*"), case[3])
      expect.contains(result.stderr:match("error: .*"), case[4])
      expect.lacks(result.stderr, "hunter2")
    end
    box:script 'kf.client():list("nodes")'
    expect.exit(try({}, token), 1, 'cannot list resource "nodes"')
  end)

  it("and YAML is typed as kubectl types it", function()
    local scalars = "yes On y n NO yEs tRue ~ Null 0755 0o755 089 0x1F 0b101 1_000 +12 1e3 1.0 5. 1.10 .5 1234e56 9007199254740993 "
      .. "12:30 2001-12-14 2001-12-14T21:59:43Z 100m = _1 0o8 1e999 -0 -.5 0. 1e-3 0x_f"
    local text = "apiVersion: example.org/v1\nkind: Any\nmetadata: { name: a }\nbase: &b { p: 1, q: 2 }\nmerged: { p: 0, <<: *b, q: 3 }\n"
      .. 'keys: { yes: a, 0x10: b, 1.50: c }\ntagged: [!!str 1, !!int "1", !!binary aGk=]\nplain:\n'
      .. scalars:gsub("%S+ ?", "- %0\n")
    box:write("any.yaml", text)
    local result = box
      :spawn({
        "kubectl",
        "--kubeconfig",
        cluster.kubeconfig,
        "label",
        "--local",
        "-f",
        "any.yaml",
        "none-",
        "-o",
        "json",
      })
      :wait()
    local theirs = kf.json.decode(expect.exit(result, 0).stdout)
    theirs.metadata.labels = nil -- the command has added them
    assert.same(theirs, kf.yaml.decode(text))
  end)
end)
