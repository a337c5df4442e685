--- A backend in front of another, with some methods of its own.
---@param backend kflua.Backend
---@param own table
---@return kflua.Backend
return function(backend, own)
  return setmetatable(own, {
    __index = function(self, key)
      local value = backend[key]
      if type(value) ~= "function" then return value end
      self[key] = function(_, ...) return value(backend, ...) end
      return self[key]
    end,
  })
end
