local expect = require "spec.support.expect"
local kf = require "kflua"
local shell = require "spec.support.shell"

describe("an Experiment whose template is in a ConfigMap", function()
  local function reconcile()
    local spec = {
      objective = { type = "minimize", objectiveMetricName = "loss" },
      algorithm = { algorithmName = "random" },
      parameters = { { name = "x", parameterType = "int", feasibleSpace = { min = "1", max = "9" } } },
      trialTemplate = {
        configMap = { configMapName = "templates", configMapNamespace = "default", templatePath = "job" },
        primaryContainerName = "main",
        trialParameters = { { name = "x", reference = "x" } },
        successCondition = "status.done",
        failureCondition = "status.failed",
      },
    }
    local suggestion = {
      kind = "Suggestion",
      metadata = { name = "e" },
      spec = {},
      status = { suggestions = { { name = "e-1", parameterAssignments = { { name = "x", value = "1" } } } } },
    }
    local metadata = { name = "e", namespace = "default", uid = "1" }
    return kf.katib.reconcile_experiment({ kind = "Experiment", metadata = metadata, spec = spec }, { suggestion }, 0)
  end

  it("is tried again while the template is missing, and fails once it is there and invalid", function()
    kf.run({ backend = "local", home = shell.sandbox().env.KFLUA_HOME }, function()
      expect.raises("Invalid", "does not exist", reconcile)
      kf.client():create { apiVersion = "v1", kind = "ConfigMap", metadata = { name = "templates" } }
      expect.raises("Invalid", "has no key job", reconcile)
      kf.client():patch("cm", "templates", { data = { job = "kind: ${trialParameters.ConfigMap}" } })
      expect.contains(kf.condition(reconcile(), "Failed").message, "is not among trialParameters")
    end)
  end)
end)
