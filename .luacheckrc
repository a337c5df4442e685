std = "lua54"
max_line_length = false -- StyLua wraps code, and an annotation cannot be wrapped
self = false
files["lua/types"] = { unused = false, unused_args = false }
files["**/*_spec.lua"] = { std = "+busted" }
files["spec/support"] = { std = "+busted" }
