--- The least JSON Patch that makes a live object say what a manifest does. This is pure.
---
--- A field that the manifest does not have is removed only if an earlier manifest had it. The rest is the server's
--- or somebody else's.
local core = require "kflua.core"
local subset = require "kflua.kube.subset"
local tables = require "kflua.base.tables"

local diff = {}

local MERGE_KEYS = { "mountPath", "name", "containerPort", "port", "key" }

---@param list any[]
---@param key string
---@return boolean
local function is_unique_key(list, key)
  local seen = {}
  for _, element in ipairs(list) do
    local value = tables.dig(element, key)
    if value == nil or seen[value] then return false end
    seen[value] = true
  end
  return true
end

---@param list any
---@return string? key The field that tells its elements apart.
local function merge_key(list)
  if core.shape(list) ~= "list" or not list[1] then return nil end
  for _, key in ipairs(MERGE_KEYS) do
    if is_unique_key(list, key) then return key end
  end
end

--- The fields that a manifest has, without their values, which may be secret.
---@param value any
---@return any
function diff.outline(value)
  local key, outline = merge_key(value), core.object()
  if key then
    outline["$key"] = key
    for _, element in ipairs(value) do
      outline[tostring(element[key])] = diff.outline(element)
    end
  elseif core.shape(value) == "list" then
    return core.sha256(core.json.encode(value, { sorted = true })):sub(1, 8)
  elseif type(value) ~= "table" then
    return 0
  else
    for field, child in pairs(value) do
      outline[field] = diff.outline(child)
    end
  end
  return outline
end

---@class kflua.Change: kflua.PatchOperation
---@field old? any

---@param path string
---@param key any
---@return string
local function within(path, key) return path .. "/" .. tostring(key):gsub("~", "~0"):gsub("/", "~1") end

local compare

--- Whether a map of the metadata, such as the labels, has keys that no earlier manifest had.
---@param path string
---@param live any
---@param before any
---@return boolean
local function has_foreign_keys(path, live, before)
  if core.shape(live) ~= "object" or type(before) ~= "table" or not path:find("/metadata/%a+$") then return false end
  for field in pairs(live) do
    if before[field] == nil then return true end
  end
  return false
end

--- Removes a field that the manifest no longer has, but keeps the keys and elements that others have put in it.
---@param changes kflua.Change[]
---@param path string
---@param live any
---@param before any
local function drop(changes, path, live, before)
  if has_foreign_keys(path, live, before) then return compare(changes, path, core.object(), live, before) end
  if core.shape(live) == "list" and tables.dig(before, "$key") and #live >= #core.keys(before) then
    return compare(changes, path, core.list(), live, before)
  end
  changes[#changes + 1] = { op = "remove", path = path, old = live }
end

---@param changes kflua.Change[]
---@param path string
---@param wanted table[]
---@param live table[]
---@param before any
---@param key string
local function compare_by_key(changes, path, wanted, live, before, key)
  local positions, kept = {}, {}
  for i, element in ipairs(live) do
    positions[tables.dig(element, key) or false] = i
  end
  for _, element in ipairs(wanted) do
    local position = positions[element[key]]
    kept[element[key]] = true
    if position then
      compare(changes, within(path, position - 1), element, live[position], tables.dig(before, tostring(element[key])))
    end
  end
  for i = #live, 1, -1 do
    local name = tables.dig(live[i], key)
    if name and not kept[name] and tables.dig(before, tostring(name)) then
      changes[#changes + 1] = { op = "remove", path = within(path, i - 1), old = live[i] }
    end
  end
  for _, element in ipairs(wanted) do
    if not positions[element[key]] then changes[#changes + 1] = { op = "add", path = path .. "/-", value = element } end
  end
end

---@param changes kflua.Change[]
---@param path string
---@param wanted any
---@param live any
---@param before any The outline of what was applied last.
function compare(changes, path, wanted, live, before)
  local parent, field = path:match("([^/]*)/([^/]*)$")
  local key = core.shape(live) == "list"
    and (merge_key(wanted) or core.shape(wanted) == "list" and #wanted == 0 and tables.dig(before, "$key"))
  if key then return compare_by_key(changes, path, wanted, live, before, key) end
  if core.shape(wanted) == "object" and core.shape(live) == "object" then
    for name, value in tables.sorted(wanted) do
      compare(changes, within(path, name), value, live[name], tables.dig(before, name))
    end
    if type(before) ~= "table" then return end
    for name, outline in tables.sorted(before) do
      if wanted[name] == nil and live[name] ~= nil then drop(changes, within(path, name), live[name], outline) end
    end
  elseif wanted == core.null then
    if live ~= nil and live ~= core.null then changes[#changes + 1] = { op = "remove", path = path, old = live } end
  else
    local is_same_list = core.shape(wanted) ~= "list"
      or not before
      or before == diff.outline(wanted)
      or core.equal(wanted, live)
    local is_empty_label = wanted == "" and live == nil and (parent == "labels" or parent == "annotations")
    if is_same_list and not is_empty_label and subset.holds(wanted, live, field, parent) then return end
    changes[#changes + 1] = { op = live == nil and "add" or "replace", path = path, value = wanted, old = live }
  end
end

---@param wanted table
---@param live table
---@param before? table
---@return kflua.Change[]
function diff.changes(wanted, live, before)
  local changes = core.list()
  compare(changes, "", wanted, live, before)
  return changes
end

return diff
