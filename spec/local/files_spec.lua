-- Files as people save them, and the limits on them.
local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

local function utf16(unit)
  return function(text)
    return unit:pack(0xFEFF)
      .. text:gsub(utf8.charpattern, function(character)
        local code = utf8.codepoint(character)
        return code < 0x10000 and unit:pack(code)
          or unit:pack(0xD7C0 + (code >> 10)) .. unit:pack(0xDC00 | code & 0x3FF)
      end)
  end
end

local FORMS = {
  plain = function(text) return text end,
  BOM = function(text) return "\u{FEFF}" .. text end,
  CRLF = function(text) return (text:gsub("\n", "\r\n")) end,
  ["no last newline"] = function(text) return (text:gsub("\n$", "")) end,
  ["UTF-16LE"] = utf16("<I2"),
  ["UTF-16BE"] = utf16(">I2"),
}

local MAP =
  "apiVersion: v1\nkind: ConfigMap\nmetadata: &m { name: a }\ndata:\n  <<: *m\n  text: |\n    é 😀\n  z: z\n"
local JSON = kf.json.encode(kf.yaml.decode(MAP), { indent = 2 }) .. "\n"
local LAYOUTS = {
  MAP,
  "---\n# nothing\n--- # a comment\n" .. MAP .. "---\n",
  JSON,
  JSON:gsub("  ", "\t") .. "",
  ('{ "apiVersion": "v1", "kind": "List", "items": [%s] }\n'):format(JSON),
}

describe("a file", function()
  for name, form in pairs(FORMS) do
    it("is read the same when it is saved as " .. name, function()
      local box = shell.sandbox {
        ["kflua.yaml"] = form("# mine\nimage: é\n"),
        ["kubeconfig"] = form(
          "current-context: c\ncontexts:\n- name: c\n  context: { cluster: c, namespace: team }\nclusters:\n- name: c\n  cluster:\n    server: https://127.0.0.1:1\n"
        ),
        ["p.lua"] = form(
          '#!/usr/bin/env kflua\nlocal kf = require "kflua"\nprint(kf.json.encode { kf.manifests("m"), kf.manifests("-"), kf.setting("image"), kf.client().namespace })\n'
        ),
      }
      for _, layout in ipairs(LAYOUTS) do
        box:write("m", form(layout))
        local wanted = { kf.yaml.decode(MAP) }
        assert.same(
          { wanted, wanted, "é", "team" },
          kf.json.decode(box:ok({ "--kubeconfig", "kubeconfig", "p.lua", stdin = form(layout) }).stdout)
        )
      end
      box:write("m", form(MAP .. "  bad: [\n"))
      assert.truthy(expect.exit(box:run { "check", "m" }, 2).stderr:find("m:%d+: invalid YAML"))
    end)
  end

  it("with a fault that is hard to see has it named", function()
    for text, message in pairs {
      ["a:\n\tb: 1\n"] = "line 2 is indented with a tab",
      ["a:\u{A0}1\nb: 2\n"] = "line 1 has a no-break space",
      ["```yaml\na: 1\n"] = "line 1 is a Markdown fence",
      ['// note\n{\n  "a": 1\n}\n'] = "line 1 is a // comment",
    } do
      expect.exit(shell.sandbox({ m = text }):run { "check", "m" }, 2, message)
    end
  end)

  it("that passes a limit is refused, within a cap on memory", function()
    local bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
    for i = 1, 12 do
      bomb = ("%sa%d: &a%d [%s]\n"):format(bomb, i, i, ("*a" .. i - 1):rep(10, ", "))
    end
    local cap = os.getenv("KFLUA_TEST_SANITIZED") and "" or "ulimit -v 400000; " -- a sanitizer reserves terabytes
    for text, message in pairs {
      [bomb] = "alias",
      [("["):rep(100000)] = "deep",
      [('{"a":'):rep(100000)] = "deep",
      ["a: &a [*a]"] = "a",
      [("#"):rep(65 << 20)] = "larger than 64 MiB",
    } do
      local box = shell.sandbox { m = text }
      expect.contains(
        expect
          .exit(box:spawn({ "sh", "-c", cap .. 'exec "$0" check m', shell.kflua }):wait(), 2).stderr
          :match("error: m.*"),
        message
      )
    end
  end)
end)
