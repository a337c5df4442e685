--- Many items' errors in a few lines: each message once, after the indexes that had it.
local format = require "kflua.base.format"
local tables = require "kflua.base.tables"

local LIMIT, MORE = 1000, "... and many more."

--- Such as "[0-1][3]".
---@param indexes integer[]
---@return string
local function ranges(indexes)
  table.sort(indexes)
  local parts, first = {}, indexes[1]
  for i, index in ipairs(indexes) do
    if (indexes[i + 1] or math.huge) > index + 1 then
      local range = ("[%d-%d]"):format(first, index)
      if first == index then range = ("[%d]"):format(index) end
      parts[#parts + 1], first = range, indexes[i + 1]
    end
  end
  if #parts > 20 then return table.concat(parts, "", 1, 20) .. "…" end
  return table.concat(parts)
end

---@param problems { index?: integer, message: string }[]
---@return string
return function(problems)
  local by_message, lines, size = {}, {}, 0
  for _, problem in ipairs(problems) do
    by_message[problem.message] = tables.append(by_message[problem.message] or {}, { problem.index })
  end
  for message, indexes in tables.sorted(by_message) do
    local line = format.clip(message, 400)
    if #indexes > 0 then line = ranges(indexes) .. ": " .. line end
    size = size + #line + 1
    if size + #MORE > LIMIT then
      lines[#lines + 1] = MORE
      break
    end
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n")
end
