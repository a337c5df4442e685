--- How a step's state is put into words.
local format = require "kflua.base.format"

local words = {}

---@param status kflua.Status
---@return string
local function cause(status)
  local parts = {}
  if status.reason ~= "Error" then parts[1] = status.reason end
  parts[#parts + 1] = (status.message or ""):match("[^\n]+")
  return table.concat(parts, ": ")
end

---@param progress kflua.Progress
---@return string
function words.counts(progress)
  local text = ("%d/%d"):format(progress.succeeded, progress.total)
  return progress.failed > 0 and ("%s, %d failed"):format(text, progress.failed) or text
end

--- Such as "waiting (Quota: ...)" or "succeeded in 3s".
---@param step kflua.Reporter
---@param elapsed number
---@return string
function words.state(step, elapsed)
  local status = step.status
  local counts = step.progress and (" (%s)"):format(words.counts(step.progress)) or ""
  if step.adopted then return "adopted; it had succeeded" end
  if status.state == "Succeeded" then return ("succeeded in %s%s"):format(format.duration(elapsed), counts) end
  if status.state == "Failed" then return ("failed after %s: %s"):format(format.duration(elapsed), cause(status)) end
  if status.state == "Cancelled" then return "cancelled" end
  if status.state == "Running" then return "running" end
  return status.reason == "Starting" and "starting" or ("waiting (%s)"):format(cause(status))
end

---@param result kflua.Result
---@param index? integer
---@return string
function words.retry(result, index)
  return ("%sattempt %d failed (%s); trying again"):format(
    index and ("item %d: "):format(index) or "",
    result.attempts,
    cause(result)
  )
end

--- How long the rest should take at the rate so far.
---@param progress kflua.Progress
---@param elapsed number
---@return string?
function words.time_left(progress, elapsed)
  local done = progress.succeeded + progress.failed
  if done <= progress.adopted or done >= progress.total or elapsed < 1 then return nil end
  return format.duration(math.ceil(elapsed / (done - progress.adopted) * (progress.total - done))) .. " left"
end

return words
