local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Print what the cleanup rules would delete, and why. Delete it with --yes.",
  example = "kflua cleanup --older-than 3d --keep 5 --yes",
  arguments = function(parser)
    parser:flag("-y --yes", "Delete.")
    parser:option("--older-than", "Of finished runs and jobs (default: 7d)."):argname("TIME")
    parser:option("--keep", "The newest so many of each script or kind stay."):argname("N"):convert(tonumber)
    parser:option("--rule", "Only this rule."):argname("NAME"):count("*")
    parser:option("-l --selector", "What has these labels, in place of what kflua made."):argname("LABELS")
    parser:flag("-A --all-namespaces", "In every namespace.")
  end,
  run = function(args)
    local rules = kf.cleanup.rules({ finished = { age = args.older_than, keep = args.keep } }, args.rule)
    return kf.cleanup.run(rules, { yes = args.yes, selector = args.selector, all_namespaces = args.all_namespaces })
  end,
}
