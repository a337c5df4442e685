--- The pod and the service of one replica of a training job.
local core = require "kflua.core"
local frameworks = require "kflua.steps.training.frameworks"
local tables = require "kflua.base.tables"

local members = {}

---@class kflua.Member
---@field job table
---@field replicas kflua.Replicas[]|table<string, kflua.Replicas>
---@field total integer
---@field own kflua.Replicas
---@field index integer
---@field settings table

---@param member kflua.Member
---@return string
function members.name(member) return ("%s-%s-%d"):format(member.job.metadata.name, member.own.role, member.index) end

---@param member kflua.Member
---@return table<string, string>
local function labels_of(member)
  return tables.merge(
    require("kflua.compat.training").pod_selector(member.job),
    { [frameworks.REPLICA_TYPE] = member.own.role, [frameworks.REPLICA_INDEX] = tostring(member.index) }
  )
end

---@param member kflua.Member
---@return table[]
local function ports_of(member)
  local framework = frameworks.of[member.job.kind]
  local ports = core.copy(tables.named(member.own.template.spec.containers, framework.name).ports) or {}
  if tables.named(ports, framework.port_name) then return ports end
  return tables.append(ports, { { name = framework.port_name, containerPort = framework.port } })
end

---@param member kflua.Member
---@param is_lead boolean
---@return table pod
---@return table main Its main container.
function members.pod(member, is_lead)
  local template, restart = core.copy(member.own.template), member.own.restart
  local given = template.metadata or {}
  local labels = tables.merge(given.labels, labels_of(member))
  if is_lead then labels[frameworks.JOB_ROLE] = "master" end
  local metadata =
    { name = members.name(member), labels = labels, annotations = given.annotations, finalizers = given.finalizers }
  local main = tables.named(template.spec.containers, frameworks.of[member.job.kind].name) --[[@as table]]
  if restart == "ExitCode" then restart = "Never" end -- the controller replaces the pod itself
  main.ports, template.spec.restartPolicy = ports_of(member), restart
  return { apiVersion = "v1", kind = "Pod", metadata = metadata, spec = template.spec }, main
end

---@param member kflua.Member
---@return table
function members.service(member)
  local ports = tables.map(
    ports_of(member),
    function(port)
      return { name = port.name or ("port-" .. port.containerPort), port = port.containerPort, protocol = port.protocol }
    end
  )
  return {
    apiVersion = "v1",
    kind = "Service",
    metadata = { name = members.name(member), labels = labels_of(member) },
    spec = { clusterIP = "None", selector = labels_of(member), ports = ports },
  }
end

return members
