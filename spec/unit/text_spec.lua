local core = require "kflua.core"

describe("text", function()
  it("is made safe for a terminal", function()
    assert.equal("red\tü\n", core.printable "\27[1;31mred\27[0m\tü\n")
    assert.equal([[\x1b]0;title\x07\x1b[2J\x0d\x08\x00\x7f]], core.printable "\27]0;title\a\27[2J\r\b\0\127")
    assert.equal("\\x9b\\u202e\u{FFFD}", core.printable "\u{9B}\u{202E}\x9B")
  end)

  it("holds no control character once it is printable, whatever it was", function()
    math.randomseed(3)
    local pieces = { "\27", "[", "m", "1", "\xC2", "\x9B", "\r", "é", "\0" }
    for _ = 1, 5000 do
      local text = ("x"):rep(8):gsub(".", function() return pieces[math.random(#pieces)] end)
      for _, code in utf8.codes(core.printable(text)) do
        assert(code >= 0x20 and (code < 0x7F or code > 0x9F), text)
      end
    end
  end)

  it("gets U+FFFD for each byte that is not UTF-8", function()
    assert.equal("a😀\0", core.valid_utf8 "a😀\0")
    for _, bytes in ipairs { "\xFF", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82" } do
      assert.equal(("\u{FFFD}"):rep(#bytes), core.valid_utf8(bytes))
    end
  end)

  it("is split into lines, a very long one between characters", function()
    assert.same({ { "a", "", "b" }, "c" }, { core.split_lines "a\r\n\nb\nc" })
    local long = ("日"):rep(100000)
    local lines = core.split_lines(long .. "\n")
    assert.equal(long, table.concat(lines))
    for _, line in ipairs(lines) do
      assert.is_true(#line <= 64 << 10 and utf8.len(line) > 0)
    end
  end)

  it("is hashed and encoded", function()
    assert.equal("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", core.sha256 "abc")
    for bytes, text in pairs { [""] = "", ["\0"] = "AA==", hi = "aGk=", ["\255\254\253"] = "//79" } do
      assert.same({ text, bytes }, { core.base64_encode(bytes), core.base64_decode(text) })
    end
    assert.equal("hi", core.base64_decode "aG\r\nk=\n")
    assert.is_nil(core.base64_decode "not base64!")
  end)
end)
