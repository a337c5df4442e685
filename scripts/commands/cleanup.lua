local kf = require "kflua"

---@type kflua.CommandScript
return {
  summary = "Print what the cleanup rules would delete, and why. Delete it with --yes.",
  example = "kflua cleanup --older-than 3d --keep 5 --yes",
  acts_on = { "dry-run" },
  arguments = function(parser)
    parser:flag("-y --yes", "Delete.")
    parser:option("--older-than", "Of finished runs and jobs (default: 7d)."):argname("TIME")
    parser:option("--keep", "The newest so many of each script or kind stay."):argname("N"):convert(tonumber)
    parser:option("--rule", "Only this rule."):argname("NAME"):count("*")
    parser:option("-l --selector", "What has these labels, in place of what kflua made."):argname("LABELS")
    parser:flag("--mine", "Only what you started.")
    parser:flag("-A --all-namespaces", "In every namespace.")
  end,
  run = function(args)
    local has_finished = #args.rule == 0
    for _, rule in ipairs(args.rule) do
      has_finished = has_finished or rule == "finished"
    end
    if (args.older_than or args.keep) and not has_finished then
      error(kf.error("Usage", "--older-than and --keep are for the rule `finished`, which --rule leaves out"))
    end
    if args.keep and args.keep < 0 then error(kf.error("Usage", "--keep cannot be negative")) end
    local rules = kf.cleanup.rules({ finished = { age = args.older_than, keep = args.keep } }, args.rule)
    return kf.cleanup.run(
      rules,
      { yes = args.yes, selector = args.selector, all_namespaces = args.all_namespaces, mine = args.mine }
    )
  end,
}
