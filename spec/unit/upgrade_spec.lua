local core = require "kflua.core"
local expect = require "spec.support.expect"
local serve = require "spec.support.server"

describe("an upgrade", function()
  local function ask(reply, seconds)
    local server <close> = serve(function() return reply or core.sleep(math.huge) end)
    local session <close> = core.http_session { proxy = "" }
    local transfer <close> = session:start("GET", server.url .. "/a?b", { "Upgrade: x" }, nil, seconds, true, true)
    local status, err = transfer:status()
    return {
      status = status,
      err = err,
      body = status and status ~= 101 and transfer:read(),
      headers = transfer:headers("X"),
      request = server.requests[1],
    }
  end

  it("sends its request, and gives the status and the headers", function()
    local answer = ask "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 101 Switching Protocols\r\nx: 1\r\n\r\nrest"
    assert.same({ 101, { "x: 1" } }, { answer.status, answer.headers })
    assert.matches("^GET /a%?b HTTP/1.1\r\n.*Upgrade: x\r\nHost: 127.0.0.1:%d+$", answer.request.head)
  end)

  it("gives a refusal's body, however it is delimited", function()
    for _, rest in ipairs {
      "Content-Length: 5\r\n\r\nno, 1 and more",
      "Transfer-Encoding: chunked\r\n\r\n2\r\nno\r\n3;a=b\r\n, 1\r\n0\r\n\r\n",
      "\r\nno, 1",
    } do
      local answer = ask("HTTP/1.1 403 Forbidden\r\n" .. rest)
      assert.same({ 403, "no, 1" }, { answer.status, answer.body })
    end
  end)

  it("fails on a reply that is cut, is no HTTP, or never comes", function()
    local cut = ask("HTTP/1.1 101 Switching Protocols\r\n").err
    assert.same({ "Unavailable", true }, { cut.kind, cut.sent })
    expect.contains(ask("SSH-2.0\r\n").err.message, "not HTTP")
    assert.equal("Timeout", ask(nil, 0.05).err.kind)
  end)
end)
