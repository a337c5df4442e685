-- Delivers each Greeting as a ConfigMap: kflua controller --kind Greeting.

---@type kflua.ControllerScript
return {
  api_version = "example.org/v1",
  kind = "Greeting",
  owns = { "configmaps" },
  reconcile = function(greeting, owned)
    if owned[1] then return { status = { phase = "Delivered" } } end
    local data = { text = "Hello, " .. greeting.spec.to }
    return {
      create = { { apiVersion = "v1", kind = "ConfigMap", metadata = { name = greeting.metadata.name }, data = data } },
    }
  end,
}
