--- Why an attempt has not started, where its pods' status does not say. A Job's pod that is over quota, a volume that
--- will not mount and an image that is being pulled show only in events.
local resources = require "kflua.kube.resources"
local pod_status = require "kflua.kube.pod_status"

-- All of a namespace's events would be too many to hold.
local WATCHES = { "type=Warning", "reason=Pulling" }

---@class kflua.Delays: kflua.Closable
---@field private attempt kflua.Attempt
---@field private on_news fun()
---@field private latest table<string, kflua.AttemptStatus|false> By the uid of each object whose events are heard.
---@field private open kflua.Closable[]
local Delays = {}
Delays.__index = Delays

---@param attempt kflua.Attempt
---@param on_news fun()
---@return kflua.Delays
function Delays.new(attempt, on_news)
  return setmetatable({ attempt = attempt, on_news = on_news, latest = {}, open = {} }, Delays)
end

---@private
---@param object table
---@return kflua.AttemptStatus|false
function Delays:news_of(object)
  local uid = object.metadata.uid
  if self.latest[uid] ~= nil then return self.latest[uid] end
  local function hear(type, event)
    local news, old = type ~= "ERROR" and type ~= "DELETED" and pod_status.of_event(event), self.latest[uid]
    -- A pull comes after the mounts and the sandbox, so what was said of those holds no more.
    if not news or old and old.reason == "Pulling" and news.reason ~= "Pulling" then return end
    -- One volume's passing trouble does not mend another's.
    if old and old.reason == "ConfigError" and event.reason == "FailedMount" and news.reason == "Preparing" then
      return
    end
    self.latest[uid] = news
    self.on_news()
  end
  self.latest[uid] = false
  for _, selector in ipairs(WATCHES) do
    local cache = self.attempt.context.owner:watch(resources.known.events, self.attempt.places[1].namespace, selector)
    self.open[#self.open + 1] = cache:listen(uid, hear)
    for _, event in pairs(cache:members(uid)) do
      hear("ADDED", event)
    end
  end
  return self.latest[uid]
end

--- Of several causes, it gives one that will fail the attempt if it lasts.
---@param view kflua.View
---@return kflua.AttemptStatus?
function Delays:explain(view)
  local found
  local function consider(news)
    if news and (not found or news.reason == "ConfigError") then found = news end
  end
  if #view.pods < (self.attempt.workload.pods or 1) then
    for _, object in ipairs(view.objects) do
      consider(self:news_of(object))
    end
  end
  local has_scheduler = false -- a pod that follows one which has run is only new
  for _, seen in ipairs(view.pods) do
    if seen.status.started_at then has_scheduler = true end
  end
  for _, seen in ipairs(view.pods) do
    if seen.status.reason == "Starting" then
      consider(self:news_of(seen.pod) or not has_scheduler and pod_status.unscheduled_reason(seen.pod))
    end
  end
  return found
end

function Delays:close()
  for _, open in ipairs(self.open) do
    open:close()
  end
end

return Delays
