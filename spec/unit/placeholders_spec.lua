local command = require "kflua.engine.command"
local core = require "kflua.core"

local SHELLS = { { "dash" }, { "bash" }, { "busybox", "sh" } }

local function render(template, item) return command.render(template, nil, { index = 0, item = item }) end

--- Runs what was rendered as a kubelet would, and gives what it prints.
local function output(arguments, env)
  local words, variables = {}, {}
  for i, word in ipairs(arguments) do
    words[i] = word:gsub("%$%$", "$")
  end
  for name, value in pairs(env) do
    variables[#variables + 1] = name .. "=" .. value:gsub("%$%$", "$")
  end
  local child <close>, socket = core.process.start(words, variables)
  local pieces = {}
  for piece in socket.read, socket do
    pieces[#pieces + 1] = piece
  end
  child:reap()
  return table.concat(pieces)
end

local function in_shell(shell, code)
  local words = { table.unpack(shell) }
  return table.move({ "-c", code }, 1, 2, #words + 1, words)
end

local function assert_refused(template, item)
  local ok, err = pcall(render, template, item)
  assert(not ok, "it was not refused: " .. core.json.encode(template))
  assert(core.is_error(err, "Usage"), err)
  assert.matches("env = { VALUE = ", err.message, 1, true)
end

-- Each prints <VALUE>, with @ for the placeholder.
local PRINTERS = {
  "printf '<%s>' @",
  'printf %s "<@>"',
  "printf %s '<@>'",
  "printf %s \\<@\\>",
  'x=@; printf %s "<$x>"',
  'export x=@; printf %s "<$x>"',
  "printf '<%s>' ${unset:-@}",
  "printf '<%s>' ${unset:-'@'}",
  'printf %s "<${unset:-@}>"',
  'printf %s "${unset:-"<@>"}"',
  ': ${fresh:=@}; printf %s "<$fresh>"; unset fresh',
  'x=@.; printf %s "<@${x#@.}>"',
  "case @ in @) printf '<%s>' @;; *) echo no;; esac",
  "case a in (b) ;; a) printf '<%s>' @;; esac",
  "for x in @; do printf '<%s>' \"$x\"; done",
  "# it's @\nprintf '<%s>' @",
  "true;#\"\nprintf '<%s>' @",
  ": a#'b' $# $((1 << 2)); printf '<%s>' \\\n@",
  'printf %s "$(cat <<EOF\n<@>\nEOF\n)"',
  'printf %s "$(cat <<-EOF\n\t<@>\n\tEOF\n)"',
  "x=$(cat <<EOF\n@\n.\nEOF\n); printf '<%s>' \"${x%??}\"",
  "true <<'A' 3<<B\nit's \"\nA\n'\nB\nprintf '<%s>' @",
  "cat <<EOF | head -c -1\n<${unset:-@}>\nEOF\n:",
  "cat <<EOF | head -c -1\n$(printf '<%s>' @)\nEOF\n:",
  'sh -c \'printf "<%s>" "$1"\' sh @',
  "printf '<%s>' @>&1",
  "(trap 'printf \"<%s>\" @' EXIT)",
  "A=b timeout 60 sh -ec 'printf %s \"<@>\"'",
  "bash -c \"printf %s '<@>'\"",
  "eval \"printf '<%s>' @\"",
  "sh <<'END'\nprintf '<%s>' @\nEND\n:",
}

-- Each keeps the output of the code at its @.
local WRAPPERS = {
  "@",
  "(\n@\n)",
  "{ @\n} | cat",
  'printf %s "$( @\n)"',
  'y=$( @\n); printf %s "$y"',
  "if true; then @\nfi",
  "f() { @\n}; f",
  'printf %s "$(case a in a) @\n;; esac)"',
}

local PIECES = { " ", "  ", "\n", "\t", "'", '"', "\\", "`echo no`", "$(echo no)", "$HOME", "$$", "$", "*", "?", "[a]" }
for piece in ("; & | < > ( ) { } # ~ ! % = é EOF esac in 2 a -n {{index}} $(HOME)"):gmatch("%S+") do
  PIECES[#PIECES + 1] = piece
end

local function pick(list) return list[math.random(#list)] end

local function put(outer, inner)
  return (outer:gsub("@", function() return inner end))
end

describe("a placeholder", function()
  it("arrives whole in random constructs of real shells", function()
    math.randomseed(12)
    for round = 1, 600 do
      local value = ""
      for _ = 1, math.random(0, 4) do
        value = value .. pick(PIECES)
      end
      local code = put(PRINTERS[round % #PRINTERS + 1], "{{item}}")
      for _ = 1, math.random(0, 2) do
        code = put(pick(WRAPPERS), code)
      end
      local words = in_shell(pick(SHELLS), code)
      assert.equal("<" .. value .. ">", output(render(words, value)), core.json.encode(words))
    end
  end)

  local HOSTILE = 'it\'s "a  b"; $(echo no) `echo no` \\ *'

  it("arrives whole in backticks, and in bash's own constructs", function()
    for _, shell in ipairs(SHELLS) do
      for _, code in ipairs { "printf %s \"`printf '%s\\n' {{item}}`\"", "x=`printf %s '{{item}}'`; printf %s \"$x\"" } do
        assert.equal(HOSTILE, output(render(in_shell(shell, code), HOSTILE)))
      end
    end
    for _, code in ipairs {
      "printf %s $'{{item}}'",
      ": $'\\''; printf %s {{item}}",
      "head -c -1 <<<{{item}}",
      "cat <(printf %s {{item}})",
      'a=(x {{item}}); printf %s "${a[1]}"',
      "[[ {{item}} == {{item}} ]] && ((1 << 2)) && printf %s {{item}}",
      'x=a; printf %s "${x/a/{{item}}}"',
    } do
      assert.equal(HOSTILE, output(render({ "bash", "-c", code }, HOSTILE)), code)
    end
  end)

  it("arrives whole with any flags and wrappers", function()
    for _, start in ipairs {
      "sh -c -e",
      "sh -eu -c --",
      "bash -o pipefail -c",
      "bash -co pipefail",
      "bash --norc -c -O extglob +x",
      "/bin/rbash -c",
      "env A=b timeout 60 busybox sh -c",
      "env -i /bin/sh -c",
    } do
      local words = {}
      for word in start:gmatch("%S+") do
        words[#words + 1] = word
      end
      table.move({ 'printf %s {{item}} "$1"', "name", "{{item}}" }, 1, 3, #words + 1, words)
      assert.equal(HOSTILE:rep(2), output(render(words, HOSTILE)), start)
    end
  end)

  it("is an ordinary argument of a script", function()
    for _, words in ipairs {
      { "bash", "run.sh", "-c", "{{item}}" },
      { "python3", "train.py", "-c", "{{item}}" },
      { "python3", "-m", "train", "-c", "{{item}}" },
      { "python3", "-c", "print(1)", "{{item}}" },
      { "awk", "-f", "a.awk", "{{item}}" },
    } do
      assert.equal("a; b", render(words, "a; b")[#words])
    end
    assert.equal("4\n", output(render("echo $(($(printf %s {{item}} | wc -c) + 1))", "a b")))
  end)

  local UNSAFE = {
    'CMD="echo {{item}}"; sh -c "$CMD"',
    'export A={{item}}; B="echo ${A}"; eval "$B"',
    'cat >r.sh <<EOF\necho "{{item}}"\nEOF\nsh r.sh',
    "cat <<'EOF' >$D/r\necho {{item}}\nEOF\n. \"${D}/r\"",
    "{ echo echo {{item}}; } >r.sh; chmod +x r.sh; ./r.sh",
    "echo echo {{item}} | tee r.sh; cat r.sh | sh",
    "sudo sh -c 'echo {{item}}'",
    "cat <<E{{item}}\nE{{item}}",
    "echo $(({{item}} * 2))",
    "(( {{item}} > 1 ))",
    "[[ a && {{item}} -eq 1 ]]",
    "a[{{item}}]=1",
    "declare -i x={{item}}",
    "echo ${x:{{item}}} ${a[{{item}}]}",
    "echo ${x:={{item}}}",
    "echo \\{{item}}",
    "echo $'{{item}}'",
    'echo "`echo \\"{{item}}\\"`"',
    "eval echo {{item}}",
    'eval "$(echo {{item}})"',
    '$SHELL -c "echo {{item}}"',
    "echo {{item}} | xargs -I{} sh -c 'echo {}'",
    "{ echo echo {{item}}; } | sh",
    "echo echo {{item}} | tr a b | (sh)",
    "time -p eval {{item}}",
    "${SHELL:-sh} -e -c 'echo {{item}}'",
    "parallel -j 2 echo {{item}} ::: a",
    "node --input-type module -e '{{item}}'",
    "bash <(echo echo {{item}})",
    "ssh -p 22 host echo {{item}}",
    "sh <<EOF\necho {{item}}\nEOF",
    "cat <<EOF |\nprint('{{item}}')\nEOF\npython3 -",
    "python3.11 -uc \"print('{{item}}')\"",
    "awk -v a=b '{ print \"{{item}}\" }'",
    { "python3", "-W", "ignore", "-c", "print('{{item}}')" },
    { "perl", "-lne", "print '{{item}}'" },
    { "node", "--eval=console.log('{{item}}')" },
    { "fish", "-c", "echo {{item}}" },
    { "csh", "-fc", "echo {{item}}" },
    { "su", "me", "-c", "echo {{item}}" },
    { "env", "-S", "echo {{item}}" },
    { "ssh", "host", "sh", "-c", "echo {{item}}" },
  }

  it("is refused where it could not stay text, unless it is a plain word", function()
    for _, template in ipairs(UNSAFE) do
      assert_refused(template, HOSTILE)
      local arguments, env = render(template, 21)
      assert.same({}, env)
      assert.matches("21", table.concat(arguments, " "))
    end
    assert.equal("42\n", output(render("echo $(({{item.n}} * 2))", { n = 21 })))
    assert.equal("print('s3://a b')", render({ "python3", "-c", "print('{{item}}')" }, "s3://a b")[3])
  end)

  it("is taken by an interpreter wherever it cannot be misread", function()
    for _, value in ipairs { "https://x.test/a?b=1&c=2", "a (1).csv", "s3://b/*.parquet", "a%20b", "me@x.test", "Hi!" } do
      for _, code in ipairs {
        [[awk 'BEGIN { print "{{item}}" }']],
        [[perl -le "print '{{item}}'"]],
        [[python3 -c "print(f'{{item}}')"]],
        [[X={{item}}; python3 -c "print('$X')"]],
        "python3 <<'EOF'\n# it's\nprint('{{item}}')\nEOF",
      } do
        assert.equal(value .. "\n", output(render(code, value)), code)
      end
    end
    assert.equal("[1, 2]\n", output(render({ "python3", "-c", "print({{item}})" }, { 1, 2 })))
    assert.equal("50% (a)\n", output(render('echo x | sed "s|x|{{item}}|"', "50% (a)")))
    assert.equal(HOSTILE .. "\n", output(render("cat <<'EOF'\n{{item}}\nEOF", HOSTILE)))
    assert_refused("cat <<'EOF'\n{{item}}\nEOF", "a\nEOF\necho no")
    assert_refused([[sh -c "echo '{{item}}' | sh"]], "a; b")
    assert.equal("/al@corp\n", output(render("echo ${x:={{item}}}", "/al@corp")))
    assert_refused('sed "s|x|{{item}}|"', "a&b")
    assert_refused({ "perl", "-e", 'print "{{item}}"' }, "me@x.test")
    assert_refused({ "ruby", "-e", 'puts "{{item}}"' }, "#{1}")
    assert_refused({ "php", "-r", 'echo "{{item}}";' }, "$a")
    assert_refused({ "node", "-p", "`{{item}}`" }, "${1}")
    assert_refused({ "python3", "-c", "print(f'{{item}}')" }, "{1}")
    assert_refused({ "python3", "-c", "print(f'{ {{item}} }')" }, "f()")
    assert_refused({ "python3", "-c", "os.system('echo {{item}}')" }, "a; b")
  end)

  it("is refused where even a plain word would be syntax", function()
    assert_refused('echo "${{item}}"', 5)
    assert_refused("echo $HOME{{item}}", "a")
    assert_refused("cat <<'EOF'\n{{item}}\nEOF", "EOF")
    assert_refused({ "bash", "-c", "echo $'\\{{item}}'" }, "n")
    assert.equal("x=1\n", output(render("cat <<'E1'\nx={{item}}\nE1", 1)))
    assert.equal("$5\n", output(render('echo "\\${{item}}"', 5)))
  end)

  it("leaves the user's variables alone, and refuses a NUL", function()
    local values = { index = 0, item = "a b" }
    assert.equal(
      "mine a b\n",
      output(command.render("echo $KFLUA_VALUE_1 {{item}}", { KFLUA_VALUE_1 = "mine" }, values))
    )
    assert.is_true(core.is_error(select(2, pcall(render, "echo {{item}}", "a\0b")), "Usage"))
  end)
end)
