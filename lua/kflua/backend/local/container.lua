--- One container of a local pod: its folder, its variables, its process, and how it ended.
local core = require "kflua.core"
local files = require "kflua.base.files"
local tables = require "kflua.base.tables"
local validate = require "kflua.backend.local.validate"

local container = {}

local MAX_MESSAGE = 4096

--- Kubernetes' expansion: $(NAME) if it is defined, and $$ for $.
---@param text string
---@param variables table<string, string>
---@return string
local function expand(text, variables)
  local pieces, at = {}, 1
  while true do
    local dollar = text:find("$", at, true)
    if not dollar then return at == 1 and text or table.concat(pieces) .. text:sub(at) end
    local token = text:match("^%$%$", dollar) or text:match("^%$%([^)]*%)", dollar) or "$"
    pieces[#pieces + 1] = text:sub(at, dollar - 1) .. (token == "$$" and "$" or variables[token:sub(3, -2)] or token)
    at = dollar + #token
  end
end

---@param pod table
---@param path string
---@return string
local function field_value(pod, path)
  local map, key = path:match("^metadata%.(%a+)%['(.*)'%]$")
  if map then return tables.dig(pod.metadata, map, key) or "" end
  return path:find("^status%.%a+IP$") and "127.0.0.1" or core.patch.get(pod, "/" .. path:gsub("%.", "/")) or ""
end

---@param pod table
---@param spec table
---@param folder string
---@return table<string, string>
local function variables_of(pod, spec, folder)
  local variables, message_path = {}, spec.terminationMessagePath or "/dev/termination-log"
  for _, variable in ipairs(spec.env or {}) do
    local source, value = variable.valueFrom or {}, variable.value or ""
    if source.fieldRef then
      value = field_value(pod, source.fieldRef.fieldPath)
    elseif source.secretKeyRef then
      value = os.getenv(variable.name)
        or error(("the secret %s needs a variable of that name"):format(variable.name), 0)
    else
      value = value == message_path and ("%s.%s.message"):format(folder, spec.name) or expand(value, variables)
    end
    variables[variable.name] = value
  end
  return variables
end

---@param store kflua.Store
---@param pod table
---@param source table A configMap volume.
---@param mount table
---@param target string
local function write_files(store, pod, source, mount, target)
  local map = store:get("configmaps", pod.metadata.namespace, source.name)
    or error(('configmap "%s" not found'):format(source.name), 0)
  local items = source.items
    or tables.map(core.keys(tables.merge(map.data, map.binaryData)), function(key) return { key = key, path = key } end)
  for _, item in ipairs(items) do
    if not mount.subPath or mount.subPath == item.path then
      local path = mount.subPath and target or target .. "/" .. item.path
      local content = tables.dig(map, "data", item.key)
        or core.base64_decode(tables.dig(map, "binaryData", item.key) or "")
      core.fs.make_folder(files.folder_of(path))
      core.fs.remove(path)
      core.fs.write(path, content or "", item.mode or source.defaultMode or tonumber("644", 8))
    end
  end
end

--- A scratch folder stands in for a working directory that is unset, or that has something mounted in it.
---@param store kflua.Store
---@param pod table
---@param spec table
---@param folder string
---@return string
local function working_folder(store, pod, spec, folder)
  local is_scratch = not spec.workingDir
  for _, mount in ipairs(spec.volumeMounts or {}) do
    local place, source = validate.place_of(spec, mount), tables.named(pod.spec.volumes, mount.name).configMap
    is_scratch = is_scratch or place ~= nil
    if place and source then
      write_files(store, pod, source, mount, folder .. "/" .. place)
    elseif place then
      core.fs.make_folder(folder .. "/" .. place)
    end
  end
  if is_scratch then core.fs.make_folder(folder) end
  return is_scratch and folder or spec.workingDir
end

--- Raises text if the container cannot be set up.
---@param node kflua.Node
---@param pod table
---@param spec table
---@return kflua.Supervisor
function container.start(node, pod, spec)
  local folder = node:folder_of(pod)
  local variables, work = variables_of(pod, spec, folder), working_folder(node.store, pod, spec, folder)
  local arguments = tables.append(tables.append({}, spec.command), spec.args)
  local strings =
    { ("%s.%s.status"):format(folder, spec.name), ("%s.%s.log"):format(folder, spec.name), work, tostring(#arguments) }
  for _, argument in ipairs(arguments) do
    strings[#strings + 1] = expand(argument, variables)
  end
  variables.PWD = variables.PWD or work
  for name, value in pairs(variables) do
    strings[#strings + 1] = name .. "=" .. value
  end
  return node.supervisors:run(strings)
end

--- What a program has left there need not be a file that can be read, and a pipe would block for ever. The cause then
--- ends its log, and the message is one that is no JSON.
---@param prefix string Of the container's files.
---@return string?
local function read_message(prefix)
  local ok, text = pcall(function()
    local path = prefix .. ".message"
    local kind = core.fs.stat(path)
    return kind and (kind == "file" and core.fs.read(path, 0, MAX_MESSAGE) or error("not a plain file", 0))
  end)
  if ok then return text end
  pcall(core.fs.append, prefix .. ".log", ("kflua: $KFLUA_OUTPUT: %s\n"):format(text))
  return "unreadable"
end

--- A container's `terminated` state, from what its supervisor reported. Nil if that says nothing.
---@param folder string
---@param name string
---@param report? string Read from the folder if it is not given.
---@return table?
function container.ending(folder, name, report)
  local code, time, problem = (report or core.fs.read(("%s.%s.status"):format(folder, name)) or ""):match(
    "^(%d+) (%d+)%.(%d+ .*)\n"
  )
  if not code then return nil end
  local micros, cause = problem:match("^(%d+) (.*)$")
  local message = cause ~= "" and cause or read_message(("%s.%s"):format(folder, name))
  return {
    exitCode = math.tointeger(tonumber(code)),
    reason = cause ~= "" and "StartError" or code == "0" and "Completed" or "Error",
    message = message and message ~= "" and core.valid_utf8(message) or nil,
    finishedAt = core.time.format(time + micros / 1e6, 3),
  }
end

return container
