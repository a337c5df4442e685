local kf = require "kflua"

---@param text string
---@return integer?
---@return string?
local function integer(text) return math.tointeger(tonumber(text)), ("'%s' is not a whole number"):format(text) end

---@param line string
---@param label? string
local function write(line, label)
  local text = kf.setting("output") == "json" and kf.json.encode({ source = label, line = line }, { sorted = true })
    or label and label .. " | " .. line
    or line
  if not io.write(text, "\n") then error(kf.error("Failed", "cannot write to standard output")) end
end

---@type kflua.CommandScript
return {
  summary = "Print what a run's jobs have printed.",
  aliases = { "log" },
  example = "kflua logs -f pipeline-3fa9c1 train",
  arguments = function(parser)
    parser:argument("name", "A run's id.")
    parser:argument("step", "One of its steps."):args("?")
    parser:flag("-f --follow", "Go on until it has ended, waiting for pods that are not there yet.")
    parser:option("--index", "One item of an array."):argname("N"):convert(integer)
    parser:option("-t --tail", "Only each pod's last lines."):argname("N"):convert(integer)
    parser:option("-c --container", "A container other than the main one."):argname("NAME")
  end,
  run = function(args)
    local tail = (args.tail or 0) > 0 and args.tail or nil
    kf.runs.logs(
      args.name,
      { step = args.step, index = args.index, tail = tail, container = args.container, follow = args.follow },
      write
    )
  end,
}
