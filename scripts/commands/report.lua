local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Write one self-contained HTML page about a run.",
  example = "kflua report pipeline-3fa9c1",
  arguments = function(parser)
    parser:argument("name", "A run's id.")
    parser:argument("file", "Where to write it, or - for standard output (default: NAME.html)."):args("?")
  end,
  run = function(args)
    local page, path = kf.runs.report(args.name), args.file or args.name .. ".html"
    if path == "-" then
      io.write(page)
      return 0
    end
    local file, problem = io.open(path, "w")
    if file then problem = select(2, file:write(page)) or select(2, file:close()) end
    if problem then error(kf.error("Failed", "cannot write the report: " .. problem)) end
    kf.show({ file = path }, function() return path .. "\n" end)
  end,
}
