local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Show what `apply` would change.",
  example = "kflua plan -f job.yaml",
  arguments = function(parser)
    parser:option("-f --filename", "Manifests, or - for standard input."):argname("FILE"):count("+")
  end,
  run = function(args)
    local plans, texts = kf.list(), {}
    for _, path in ipairs(args.filename) do
      for _, manifest in ipairs(kf.manifests(path)) do
        plans[#plans + 1] = kf.resource.plan(manifest)
        texts[#plans] = kf.resource.describe(plans[#plans])
      end
    end
    kf.show(plans, function() return table.concat(texts) end)
  end,
}
