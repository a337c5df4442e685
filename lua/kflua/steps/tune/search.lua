--- kf.search: a sampler, and the trials that it has been told of.
local check = require "kflua.base.check"
local core = require "kflua.core"
local space_of = require "kflua.steps.tune.space"
local tables = require "kflua.base.tables"

---@alias kflua.Algorithm string|table A name, or `{ name, setting = value }`, or an object with `ask` and `tell`.

---@class kflua.SearchOptions
---@field space table<string, kflua.Dimension>
---@field algorithm? kflua.Algorithm
---@field direction? "minimize"|"maximize"
---@field seed? integer

---@class kflua.Search
---@field private algorithm string
---@field private settings table
---@field private names string[]
---@field private dimensions kflua.Dimension[]
---@field private sign integer
---@field private points number[]
---@field private losses (number|false)[]
---@field private pending table<string, integer[]> The positions of the pending trials at each point.
local Search = { __name = "kflua.Search" }
Search.__index = Search

local search = {}

local DEFAULT_ALGORITHM = "bayesianoptimization"

---@param low number
---@param high number
---@return kflua.Rule
local function between(low, high)
  local expected = "a number above " .. low
  if high < math.huge then expected = ("a number between %s and %s"):format(low, high) end
  return check.rule(expected, function(value) return type(value) == "number" and value > low and value < high end)
end

local positive = between(0, math.huge)
local TPE = {
  n_startup_trials = check.integer(0),
  n_ei_candidates = check.integer(1),
  gamma = between(0, 1),
  prior_weight = positive,
}

--- The settings have Katib's names.
---@type table<string, kflua.Schema>
local ALGORITHMS = {
  random = {},
  grid = {},
  sobol = {},
  tpe = TPE,
  ["multivariate-tpe"] = TPE,
  bayesianoptimization = { n_initial_points = check.integer(0) },
  cmaes = { sigma = positive, restart_strategy = check.one_of("none", "ipop", "bipop") },
  hyperband = { resource_name = check.text, r_l = positive, eta = between(1, math.huge), single_pass = check.boolean },
}

--- A rule for a name, or for a table of a name and its settings. It gives the settings, with the `name`.
---@param known table<string, kflua.Schema>
---@return kflua.Rule
function search.named(known)
  return function(value)
    local given = { name = value }
    if type(value) == "table" then given = tables.merge(value) end
    local name = given.name or given[1]
    given.name, given[1] = nil, nil
    local _, problem = check.one_of(table.unpack(core.keys(known)))(name)
    if problem then return nil, problem end
    local settings, fault = check.record(known[name])(given)
    return settings and tables.merge(settings, { name = name }), fault and ("%s: %s"):format(name, fault)
  end
end

---@type kflua.Rule
function search.algorithm_rule(value)
  if type(value) ~= "table" or not (value.ask or value.tell) then return search.named(ALGORITHMS)(value) end
  if not (value.ask and value.tell) then return nil, "an algorithm of your own needs both ask and tell" end
  return value
end

--- Notes a trial that is under way.
---@package
---@param params table
---@return string key
function Search:begin(params)
  local key, numbers = self:locate(params)
  tables.append(self.points, numbers)
  self.losses[#self.losses + 1] = false
  self.pending[key] = tables.append(self.pending[key] or {}, { #self.losses })
  return key
end

---@private
---@param params any
---@return string key
---@return number[]
function Search:locate(params)
  local numbers = {}
  for j, name in ipairs(self.names) do
    numbers[j] = space_of.to_number(self.dimensions[j], type(params) == "table" and params[name])
      or core.misuse(("the parameter %s is missing, or outside the space"):format(name))
  end
  return ("n"):rep(#numbers):pack(table.unpack(numbers)), numbers
end

--- Makes recorded parameters what `ask` gave. Format 1 has 1 for 1.0.
---@package
---@param params table
function Search:restore(params)
  local _, numbers = self:locate(params)
  for j, name in ipairs(self.names) do
    local dimension = self.dimensions[j]
    if dimension.choices then
      params[name] = space_of.to_param(dimension, numbers[j])
    elseif not dimension.is_whole then
      params[name] = params[name] + 0.0
    end
  end
end

--- Gives nil and "exhausted" when no new point is left; with hyperband, nil and "waiting" until a rung has been told.
---@return table<string, any>? params
---@return string? why
function Search:ask()
  local point, why = core.suggest(self.algorithm, self.dimensions, self.points, self.losses, self.settings)
  if not point then return nil, why end
  local params = {}
  for j, name in ipairs(self.names) do
    params[name] = space_of.to_param(self.dimensions[j], point[j])
  end
  self:begin(params)
  return params
end

---@param params table<string, any> They need not have come from `ask`.
---@param value? number Nil or NaN for a trial that failed.
function Search:tell(params, value)
  if value ~= nil and type(value) ~= "number" then core.misuse("search:tell: the value must be a number") end
  local key = self:locate(params)
  if not self.pending[key] then self:begin(params) end
  local loss = math.huge
  if value and math.abs(value) < math.huge then loss = self.sign * value end
  self.losses[table.remove(self.pending[key], 1)] = loss
  self.pending[key] = tables.unless_empty(self.pending[key])
end

local OPTIONS = {
  space = space_of.rule,
  algorithm = search.algorithm_rule,
  direction = check.one_of("minimize", "maximize"),
  seed = check.integer(math.mininteger),
}

---@param given kflua.SearchOptions
---@return kflua.Search
function search.new(given)
  local options = check.options("kf.search", given, OPTIONS)
  local algorithm = options.algorithm or { name = DEFAULT_ALGORITHM }
  if algorithm.ask then return algorithm end
  if not options.space then core.misuse("a search needs a space") end
  local names, resource = core.keys(options.space), nil
  local dimensions = tables.map(names, function(name, j)
    local dimension = options.space[name]
    if algorithm.name == "grid" and not dimension.step and dimension.min < dimension.max then
      core.misuse(("a grid needs a step for %s"):format(name))
    end
    if name == algorithm.resource_name and not dimension.choices and dimension.max > 0 then resource = j end
    return dimension
  end)
  if algorithm.name == "hyperband" and not resource then
    core.misuse("hyperband needs resource_name: the parameter, such as the epochs, that says how long a trial runs")
  end
  local settings = tables.merge(algorithm, {
    seed = options.seed or tonumber(core.random_hex(7), 16),
    startup = algorithm.n_startup_trials or algorithm.n_initial_points,
    candidates = algorithm.n_ei_candidates,
    grows_population = (algorithm.restart_strategy or "none") ~= "none",
    resource = resource,
    max_resource = algorithm.r_l,
  })
  local self = {
    algorithm = algorithm.name,
    settings = settings,
    names = names,
    dimensions = dimensions,
    points = {},
    losses = {},
    pending = {},
  }
  self.sign = options.direction == "maximize" and -1 or 1
  return setmetatable(self, Search)
end

--- An algorithm as data, for a fingerprint. Nothing can be told of a user's own.
---@param algorithm? table
---@return table
function search.describe(algorithm)
  if algorithm and algorithm.ask then return { name = "own" } end
  return algorithm or { name = DEFAULT_ALGORITHM }
end

--- Tells a sampler how a trial has ended. One of the user's own hears only of values.
---@param sampler kflua.Search
---@param trial kflua.Trial
function search.report(sampler, trial)
  if trial.value or getmetatable(sampler) == Search then sampler:tell(core.copy(trial.params), trial.value) end
end

---@param sampler kflua.Search
---@param trial kflua.Trial From a record.
function search.restore(sampler, trial)
  if getmetatable(sampler) == Search then sampler:restore(trial.params) end
end

--- Brings a sampler to where it was after it had suggested a recorded trial.
---@param sampler kflua.Search
---@param trial kflua.Trial
function search.replay_ask(sampler, trial)
  if getmetatable(sampler) == Search then
    sampler:begin(trial.params)
  else
    sampler:ask()
  end
end

--- Brings a new sampler to where it was after these trials.
---@param sampler kflua.Search
---@param trials kflua.Trial[]
function search.replay(sampler, trials)
  for _, trial in ipairs(trials) do
    search.replay_ask(sampler, trial)
    if trial.state ~= "Running" then search.report(sampler, trial) end
  end
end

return search
