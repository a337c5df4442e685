-- A Greeting goes as soon as it has been delivered.

---@type kflua.CleanupScript
return {
  kinds = { "greetings" },
  decide = function(_, ctx) return ctx.finished_at and { action = "delete", reason = "it has been delivered" } or nil end,
}
