--- Compiles Lua files into a C table of bytecode: embed.lua OUTPUT FILE...

--- "lua/kflua/engine/run/init.lua" is the module "kflua.engine.run". A stock script keeps its path as its name.
---@param path string
---@return string
local function name_of(path)
  local module = path:match("^lua/(.*)%.lua$")
  return module and module:gsub("/init$", ""):gsub("/", ".") or path
end

---@param path string
---@return string
local function compile(path)
  local file <close> = assert(io.open(path, "rb"))
  -- The prefix is KF_OWN_SOURCE, by which tracebacks leave these frames out.
  return string.dump(assert(load(file:read("a"), "=[kflua] " .. path)))
end

local byte_text = {}
for byte = 0, 255 do
  byte_text[string.char(byte)] = byte .. ","
end

local out <close> = assert(io.open(arg[1], "w"))
out:write('#include "host/embedded.h"\n')
for i = 2, #arg do
  out:write(("static const unsigned char code%d[] = {%s};\n"):format(i, (compile(arg[i]):gsub(".", byte_text))))
end
out:write("const kf_embedded kf_embedded_files[] = {\n")
for i = 2, #arg do
  out:write(("  {%q, code%d, sizeof code%d},\n"):format(name_of(arg[i]), i, i))
end
out:write("  {NULL, NULL, 0}};\n")
