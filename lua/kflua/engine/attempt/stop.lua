--- Stops the pods of an attempt that kflua has cut short.
local phase = require "kflua.base.phase"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local DEFAULT_GRACE = 30

--- Call it before their owners are deleted: a kubelet that has begun on one grace period does not take a shorter.
---@param attempt kflua.Attempt
---@param view kflua.View
return function(attempt, view)
  local context, chosen = attempt.context, tables.dig(attempt.options, "pod", "spec", "terminationGracePeriodSeconds")
  tasks.each(#view.pods, 16, function(i)
    local pod = view.pods[i].pod
    if view.pods[i].gone or phase.has_ended(pod) then return end
    local grace = pod.spec.terminationGracePeriodSeconds or DEFAULT_GRACE
    -- Only work that nobody wants is hurried: any other program may be saving its state.
    if grace == DEFAULT_GRACE and not chosen then grace = context.observer.stop_grace or grace end
    local place = { resource = resources.known.pods, namespace = pod.metadata.namespace, name = pod.metadata.name }
    -- If this is refused, the pod still goes with its owner.
    tasks.try(context.owner.delete, context.owner, place, grace)
  end)
end
