-- Makes a Greeting a step: kf.submit(manifest):wait().

---@type kflua.KindScript
return {
  api_version = "example.org/v1",
  kind = "Greeting",
  state = function(greeting)
    return { state = (greeting.status or {}).phase == "Delivered" and "Succeeded" or "Running" }
  end,
  pod_selector = function(greeting) return { greeting = greeting.metadata.name } end,
}
