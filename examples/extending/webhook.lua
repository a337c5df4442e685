-- Calls a webhook when a step fails: kflua webhook.lua --url URL
local kf = require "kflua"

local p = kf.params { url = { type = "string", help = "Where to post." } }

kf.on(
  "step.failed",
  function(event)
    kf.http.request { method = "POST", url = p.url, json = { run = event.run, step = event.step, text = event.message } }
  end
)

kf.job({ name = "doomed", labels = { team = "research" }, command = "exit 3" }):wait()
