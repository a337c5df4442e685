--- Random pipelines for pipeline.lua beside this, random edits of them, and what each edit allows to run again.
local kf = require "kflua"
local tables = require "kflua.base.tables"

local model = {}

local WAYS = { "settle", "status", "pcall", "map", "all", "any", "timeout", "retry", "nested", "raise" }
local KINDS = { "job", "job", "job", "job", "array", "search", "group", "map", "any" }

local function pick(list) return list[math.random(#list)] end

function model.generate()
  local count, sequence = 0, nil
  local function new(kind, depth)
    count = count + 1
    local node = { kind = kind, name = kind .. count, version = 1, carrier = pick { "env", "command", "file" } }
    if kind == "job" and depth and math.random(3) > 1 then
      node.way, node.ending = pick(WAYS), math.random(4) == 1 and "fail" or nil
    elseif kind == "array" then
      node.items = { 1, 2 }
    elseif kind == "group" then
      node.workers = 1
    elseif kind == "search" then
      node.trials, node.branches, node.is_adaptive = math.random(2, 3), { 1, 1 }, math.random(2) == 1
    elseif kind == "map" then
      node.branches = { sequence(math.random(2), depth + 1), sequence(1, depth + 1) }
    elseif kind == "any" then
      node.jobs, node.takes_handles = { new("job"), new("job") }, math.random(2) == 1
      pick(node.jobs).ending = pick { "fail", "hang" }
    end
    return node
  end
  function sequence(length, depth)
    local nodes = {}
    for i = 1, length do
      local kind = pick(KINDS)
      nodes[i] = new(kind == "map" and depth > 0 and "job" or kind, depth)
    end
    return nodes
  end
  return tables.append(sequence(math.random(2, 3), 0), { new("job") })
end

function model.nodes(sequence, found)
  found = found or {}
  for _, node in ipairs(sequence) do
    found[#found + 1] = node
    model.nodes(node.jobs or {}, found)
    for _, branch in ipairs(node.kind == "map" and node.branches or {}) do
      model.nodes(branch, found)
    end
  end
  return found
end

local EDITS = {
  job = function(node)
    if node.way then node.ending = not node.ending and "fail" or nil end
  end,
  group = function(node) node.workers = node.workers % 2 + 1 end,
  array = function(node)
    local position = math.random(math.min(#node.items + 1, 3))
    if position == #node.items and position > 1 then return table.remove(node.items) end
    node.items[position] = math.random(5)
  end,
  search = function(node)
    local branch = math.random(3)
    if branch == 3 then
      node.trials = math.random(2, 4)
    else
      node.branches[branch] = node.branches[branch] + 1
    end
  end,
  map = function(node) node.branches = { node.branches[2], node.branches[1] } end,
  any = function(node)
    local first, second = node.jobs[1], node.jobs[2]
    if math.random(2) == 1 then
      node.jobs = { second, first }
    else
      first.ending, second.ending = second.ending, first.ending
    end
  end,
}

--- Gives an edited copy, and the name of the node that was edited.
function model.edit(plan)
  plan = kf.json.decode(kf.json.encode(plan))
  local node, choice = pick(model.nodes(plan)), math.random(10)
  if choice == 1 then
    node = plan[math.random(#plan - 1)]
    node.is_removed = not node.is_removed
  elseif choice <= 5 and node.kind ~= "map" and node.kind ~= "any" then
    node.version = node.version + 1
  else
    EDITS[node.kind](node)
  end
  return plan, node.name
end

--- What runs, by name: each has a `definition`, the names of what it comes `after`, and `always` if it never succeeds.
--- Arrays and searches have an entry of their own beside those of their items and trials.
function model.units(plan)
  local units, walk = {}, nil
  local function add(name, after, definition, always)
    units[name] = { definition = kf.json.encode { after, definition }, after = after, always = always }
    return name
  end
  local function visit(node, after)
    local own, parts = { node.version, node.ending or false, node.workers or false }, {}
    if node.kind == "map" then
      return tables.append(tables.append({}, walk(node.branches[1], after)), walk(node.branches[2], after))
    elseif node.kind == "any" then
      local first, second = visit(node.jobs[1], after), visit(node.jobs[2], after)
      return node.jobs[1].ending and second or first
    end
    for i, item in ipairs(node.items or {}) do
      parts[i] = add(("%s-%d"):format(node.name, i - 1), after, { own, item })
    end
    for x = 1, node.kind == "search" and 6 or 0 do
      -- An adaptive sampler may give a point another number once any value has changed.
      local branch = node.is_adaptive and { node.branches, own } or node.branches[x % 2 + 1]
      local prep = add(("%s-x%d-prep"):format(node.name, x), after, branch)
      parts[x] = add(("%s-x%d"):format(node.name, x), { prep }, own)
    end
    return { add(node.name, tables.append(parts, after), { own, node.trials or false }, node.ending ~= nil) }
  end
  function walk(sequence, after)
    for _, node in ipairs(sequence) do
      if not node.is_removed then after = visit(node, after) end
    end
    return after
  end
  walk(plan, {})
  return units
end

return model
