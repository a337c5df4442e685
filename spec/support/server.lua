--- A small HTTP server on loopback, within the spec's own loop.
local core = require "kflua.core"

--- `answer(request)` gives the whole response. `linger(socket)` may go on after it. Returns { url, requests, close }.
return function(answer, linger)
  local listener, port = core.listen("127.0.0.1", 0)
  local server = { url = "http://127.0.0.1:" .. port, requests = {} }
  local function serve()
    while true do
      local socket <close> = listener:accept()
      local text = ""
      local head, body
      repeat
        local piece = socket:read()
        text = text .. (piece or "")
        head, body = text:match("^(.-)\r\n\r\n(.*)$")
      until not piece or head and #body >= tonumber(head:lower():match("content%-length: (%d+)") or 0)
      table.insert(server.requests, { head = head, body = body })
      socket:write(answer and answer(head) or "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
      if linger then linger(socket) end
    end
  end
  local task = core.spawn("daemon", pcall, serve)
  function server.close()
    task:cancel()
    task:join()
    listener:close()
  end
  return setmetatable(server, { __close = server.close })
end
