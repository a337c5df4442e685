local kf = require "kflua"

---@param report table
---@return string
local function describe(report)
  local lines = {}
  for _, sort in ipairs { "violations", "warnings" } do
    for _, finding in ipairs(report[sort]) do
      lines[#lines + 1] = ("%s: %s%s\n"):format(
        finding.file,
        sort == "warnings" and "warning: " or "",
        kf.policy.describe(finding)
      )
    end
  end
  return ("%sobjects: %d, policies: %d, violations: %d\n"):format(
    table.concat(lines),
    report.checked,
    #report.policies,
    #report.violations
  )
end

---@type kflua.CommandScript
return {
  summary = "Apply the policies to manifests, or to a pipeline as far as a dry run gets, with no cluster.",
  example = "kflua check --policy policies/ job.yaml pipeline.lua",
  arguments = function(parser) parser:argument("files", "Manifests or pipelines; - is standard input."):args("+") end,
  run = function(args)
    local report = { checked = 0, policies = kf.policy.active(), violations = kf.list(), warnings = kf.list() }
    if #report.policies == 0 then kf.log.warn("no policy is in force") end
    for _, file in ipairs(args.files) do
      local found = kf.policy.check_file(file)
      report.checked = report.checked + found.checked
      for _, sort in ipairs { "violations", "warnings" } do
        for _, finding in ipairs(found[sort]) do
          finding.file = file
          table.insert(report[sort], finding)
        end
      end
    end
    report.allowed = #report.violations == 0
    kf.show(report, describe)
    return report.allowed and 0 or 3
  end,
}
