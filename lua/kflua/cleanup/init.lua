--- kf.cleanup: what the cleanup rules would delete, and deleting it.
local Scripts = require "kflua.session.scripts"
local Session = require "kflua.session"
local check = require "kflua.base.check"
local core = require "kflua.core"
local errors = require "kflua.base.errors"
local plan = require "kflua.cleanup.plan"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

---@class kflua.cleanup
local cleanup = {}

local FINDING = { selector = check.text, all_namespaces = check.boolean, mine = check.boolean }

--- The rules with their settings: those of the configuration files, and over them the given ones.
---@param settings? table<string, table> By rule.
---@param only? string[]
---@return table[]
function cleanup.rules(settings, only)
  local session, entries, wanted = Session.current(), {}, tables.set(table.concat(only or {}, " "))
  local function entry_for(name, values)
    return { name = name, settings = values, where = function() return "cleanup" end }
  end
  local given = tables.map(
    core.keys(tables.merge(wanted, settings)),
    function(name) return entry_for(name, tables.dig(settings, name) or {}) end
  )
  for _, entry in ipairs(tables.append(tables.append({}, session.settings.cleanup), given)) do
    local declared = Scripts.load("cleanup", session.scripts:configured("cleanup", entry)).settings
    entries[entry.name] = tables.merge(entries[entry.name], Scripts.settings_for(declared, entry))
  end
  return tables.map(session.scripts:list("cleanup"), function(script)
    local rule = Scripts.load("cleanup", script)
    local configured = entries[script.name] or Scripts.settings_for(rule.settings, entry_for(script.name, {}))
    if next(wanted) and not wanted[script.name] then return nil end
    return tables.merge(rule, { name = script.name, configured = configured })
  end)
end

--- Pure. The first rule to say "delete" decides, and what goes with its owner is not listed.
---@param rules table[] What cleanup scripts return, or what `rules` gives.
---@param objects table[]
---@param now number
---@return kflua.CleanupAction[] deletes
---@return kflua.CleanupAction[] later What will be due `after` so many seconds.
function cleanup.plan(rules, objects, now)
  rules = tables.map(
    check.argument("kf.cleanup.plan: the rules", rules, check.list(check.table)),
    function(rule, i) return tables.merge({ name = tostring(i) }, rule) end
  )
  objects = check.argument("kf.cleanup.plan: the objects", objects, check.list(check.table))
  return plan(rules, objects, check.argument("kf.cleanup.plan: the time", now, check.number), Session.current().scripts)
end

--- What the rules would delete now, of what kflua made or else of what the selector matches.
---@param rules table[]
---@param options? { selector?: string, all_namespaces?: boolean, mine?: boolean }
---@return kflua.CleanupAction[]
function cleanup.find(rules, options)
  local session = Session.current()
  options = check.options("kf.cleanup.find", options, FINDING)
  if not session.settings.backend and not require("kflua.kube.kubeconfig").load(session.settings) then
    error(core.error("Usage", "no cluster is configured; --local cleans the local backend"))
  end
  local objects, eligible = require("kflua.cleanup.gather")(session, rules, options)
  rules = tables.map(check.argument("kf.cleanup.find: the rules", rules, check.list(check.table)), function(rule, i)
    local function decide(object, ctx)
      if not eligible[object] then return nil end
      local verdict = rule.decide(object, ctx)
      return verdict or nil -- a rule may say false
    end
    return tables.merge({ name = tostring(i) }, rule, { decide = decide })
  end)
  local person
  if options.mine then person = require("kflua.record.origin").person(session) end
  return (plan(rules, objects, core.time.now(), session.scripts, person))
end

---@param client kflua.Client
---@param action kflua.CleanupAction
local function delete(client, action)
  local metadata = action.object.metadata
  if action.kind == "Folder" and client.is_local then return core.fs.remove(metadata.name) end
  local preconditions = { uid = metadata.uid }
  -- A run that has been resumed since it was judged has another version.
  if action.kind == "run" then preconditions.resource_version = metadata.resourceVersion end
  client:delete(action.object, metadata.name, preconditions)
end

--- Deletes the very objects that were judged. Each action gets `deleted`, or an `error`, but in a dry run.
---@param actions kflua.CleanupAction[]
---@return boolean ok
function cleanup.apply(actions)
  if Session.current().dry_run then return true end
  local client, failures = Session.current():client(), 0
  tasks.each(#actions, 8, function(i)
    local ok, err = tasks.try(errors.ignore_not_found, delete, client, actions[i])
    actions[i].deleted, actions[i].error = ok, nil
    if not ok then
      actions[i].error = tostring(err)
      failures = failures + 1
    end
  end)
  return failures == 0
end

--- Finds, deletes if `yes`, and prints: the work of `kflua cleanup` and its like.
---@param rules table[]
---@param options { selector?: string, all_namespaces?: boolean, mine?: boolean, yes?: boolean }
---@return integer status
function cleanup.run(rules, options)
  local session = Session.current()
  options = check.options("kf.cleanup.run", options, tables.merge(FINDING, { yes = check.boolean }))
  local actions =
    cleanup.find(rules, { selector = options.selector, all_namespaces = options.all_namespaces, mine = options.mine })
  local acts = options.yes and not session.dry_run
  local ok, rows = not acts or cleanup.apply(actions), { { "KIND", "NAMESPACE", "NAME", "USER", "RULE", "REASON" } }
  for i, action in ipairs(actions) do
    local problem = action --[[@as table]].error
    if problem then
      session.log:write("error", ("%s %s was not deleted: %s"):format(action.kind, action.name, problem))
    end
    rows[i + 1] =
      { action.kind, action.namespace or "", action.name, action.user or "-", action.rule, action.reason or "" }
    action.object = nil
  end
  session:show(actions, function() return actions[1] and rows or "there is nothing to delete\n" end)
  if actions[1] and not acts then
    session.log:write(
      "info",
      "nothing was deleted; " .. (session.dry_run and "this is a dry run" or "--yes deletes these")
    )
  end
  return ok and 0 or 1
end

return cleanup
