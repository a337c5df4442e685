--- The lines of a log, which arrives in pieces that may end anywhere.
local core = require "kflua.core"
local format = require "kflua.base.format"

local log_lines = {}

local TAIL_LINES, TAIL_LINE_BYTES, TAIL_BYTES = 20, 400, 4000

---@alias kflua.Pieces { next: fun(self: any): string? }

--- Gives each line as soon as it is whole, without its LF or CRLF. A line of more than 64 KiB comes in parts.
---@param pieces kflua.Pieces
---@return fun(): string?
function log_lines.each(pieces)
  local lines, position, rest = {}, 0, ""
  return function()
    while position == #lines do
      local piece = pieces:next()
      if not piece and rest == "" then return nil end
      lines, rest = core.split_lines(rest .. (piece or "\n"))
      position = 0
    end
    position = position + 1
    return lines[position]
  end
end

---@param pieces kflua.Pieces
---@return string
function log_lines.text(pieces)
  local list = {}
  for piece in pieces.next, pieces do
    list[#list + 1] = piece
  end
  return table.concat(list)
end

--- Reads the log to its end, and then gives each line as it was written, however long it is.
---@param pieces kflua.Pieces
---@return fun(): string?
function log_lines.each_verbatim(pieces)
  local text = log_lines.text(pieces)
  if text ~= "" and text:sub(-1) ~= "\n" then text = text .. "\n" end
  return text:gmatch("([^\n]*)\n")
end

--- What a progress bar drew last. It redraws its line after each carriage return.
---@param line string
---@return string
function log_lines.last_drawn(line)
  if not line:find("\r", 1, true) then return line end
  return line:reverse():match("^\r*([^\r]*)"):reverse()
end

--- The last lines of a log.
---@class kflua.LogTail
---@field count integer Of all the lines that were added.
---@field private ring string[]
local Tail = {}
Tail.__index = Tail

---@return kflua.LogTail
function log_lines.new_tail() return setmetatable({ count = 0, ring = {} }, Tail) end

---@param line string
function Tail:add(line)
  self.ring[self.count % TAIL_LINES + 1] = line
  self.count = self.count + 1
end

--- It is short enough for a run's record: long lines are clipped, and the earliest are left out.
---@param most? integer Lines.
---@return string
function Tail:text(most)
  local lines, size = {}, 0
  for back = 1, math.min(most or TAIL_LINES, #self.ring) do
    local line = format.clip(self.ring[(self.count - back) % TAIL_LINES + 1], TAIL_LINE_BYTES) .. "\n"
    size = size + #line
    if size > TAIL_BYTES then break end
    table.insert(lines, 1, line)
  end
  return table.concat(lines)
end

return log_lines
