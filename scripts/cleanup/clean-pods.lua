--- The pods and services of a finished training job that its cleanPodPolicy should have taken.
local kf = require "kflua"

---@type kflua.CleanupScript
return {
  kinds = { "pods", "services" },
  settings = {},
  decide = function(object, ctx)
    local owner = ctx.owner
    local policy = owner and owner.finished_at and kf.patch.get(owner.object, "/spec/runPolicy/cleanPodPolicy")
    if not kf.patch.get(object, "/metadata/labels/training.kubeflow.org~1job-name") then return nil end
    local pod = ctx.find("Pod", object.metadata.name)
    if kf.training.is_cleaned(policy, not (pod and pod.finished_at)) then
      return { action = "delete", reason = ("its job has ended, with cleanPodPolicy %s"):format(policy) }
    end
  end,
}
