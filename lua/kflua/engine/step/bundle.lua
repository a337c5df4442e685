--- A step's `files`, packed into ConfigMaps that are named by their content.
local context = require "kflua.task.context"
local core = require "kflua.core"
local files = require "kflua.base.files"
local naming = require "kflua.record.naming"
local resources = require "kflua.kube.resources"
local tables = require "kflua.base.tables"
local tasks = require "kflua.task"

local MAX_FILE, MAX_TOTAL, MAX_COUNT = 1 << 20, 8 << 20, 1000

---@class kflua.BundledFile
---@field path string
---@field content string
---@field mode integer

---@class kflua.Bundle
---@field digest string
---@field listing table<string, string> A digest of each file, by its path.
---@field private packs { digest: string, files: kflua.BundledFile[], size: integer }[]
local Bundle = {}
Bundle.__index = Bundle

---@param file kflua.BundledFile
---@return boolean
local function is_executable(file) return file.mode & tonumber("100", 8) ~= 0 end

---@param problem string
local function too_much(problem) core.misuse(("files: %s; use `sync` for code that large"):format(problem)) end

---@param found table<string, kflua.BundledFile>
---@param folder string
---@param path string
---@param total { size: integer, count: integer }
local function gather(found, folder, path, total)
  local source = files.resolve(folder, path)
  local readable, kind, size, mode = pcall(core.fs.stat, source)
  if not readable then
    core.misuse(("files: %s"):format(kind))
  elseif not kind or kind == "other" then
    core.misuse(("files: there is no file %s"):format(source))
  elseif kind == "folder" then
    for _, name in ipairs(core.fs.list(source) or {}) do
      if name ~= ".git" and name ~= "__pycache__" then
        gather(found, folder, path == "." and name or path .. "/" .. name, total)
      end
    end
  elseif not found[path] then
    total.size, total.count = total.size + size, total.count + 1
    if size > MAX_FILE then too_much(path .. " is larger than 1 MiB") end
    if total.size > MAX_TOTAL then too_much("together they are larger than 8 MiB") end
    if total.count > MAX_COUNT then too_much(("there are more than %d"):format(MAX_COUNT)) end
    local ok, content = pcall(core.fs.read, source)
    if not (ok and content) then core.misuse("files: " .. tostring(content)) end
    found[path] = { path = path, content = content, mode = mode }
  end
end

---@param found table<string, kflua.BundledFile>
---@return kflua.Bundle
function Bundle.of(found)
  local packs, all, listing = {}, {}, core.object()
  for path, file in tables.sorted(found) do
    if #packs == 0 or packs[#packs].size + #file.content > MAX_FILE then
      packs[#packs + 1] = { files = {}, size = 0, digest = "" }
    end
    local pack, sum = packs[#packs], core.sha256(file.content)
    pack.files[#pack.files + 1], pack.size, pack.digest =
      file, pack.size + #file.content, core.sha256(pack.digest .. sum):sub(1, 16)
    all[#all + 1], listing[path] = { path, sum, is_executable(file) }, sum:sub(1, 8)
    if is_executable(file) then listing[path] = listing[path] .. "x" end
  end
  return setmetatable({ packs = packs, digest = tables.digest(all), listing = listing }, Bundle)
end

--- Puts its listing in a record, so that a resume can name the file that has changed.
---@param record kflua.Record
function Bundle:list_in(record)
  local key = "files/" .. self.digest
  if record.history.values[key] or #core.json.encode(self.listing) > record.MAX_ENTRY // 2 then return end
  record:add { type = "value", key = key, value = self.listing }
end

--- All its files, end to end.
---@return string
function Bundle:text()
  local contents = {}
  for _, pack in ipairs(self.packs) do
    tables.append(contents, tables.map(pack.files, function(file) return file.content end))
  end
  return table.concat(contents)
end

--- Reads files and folders.
---@param folder string
---@param paths string[]
---@return table<string, kflua.BundledFile>
function Bundle.read(folder, paths)
  local found, total = {}, { size = 0, count = 0 }
  for _, given in ipairs(paths) do
    local path = ("/" .. given .. "/"):gsub("/%.?/", "/"):gsub("/%.?/", "/")
    if given:find("^/") or path:find("/%.%./") then
      core.misuse(("files: %s is not within the script's folder"):format(given))
    end
    gather(found, folder, path:match("^/(.+)/$") or ".", total)
  end
  return found
end

---@param run kflua.Run
---@param paths? string[]
---@return kflua.Bundle?
function Bundle.for_step(run, paths)
  if not paths or #paths == 0 then return nil end
  if run:session().settings.sandbox then core.misuse("the sandbox has no `files`") end
  local function read() return Bundle.read(run.options.folder, paths) end
  local trial = context.get().trial
  if trial then return Bundle.of(trial.files:get(table.concat(paths, "\0"), read)) end
  return Bundle.of(read())
end

---@param run_id string
---@param pack { digest: string }
---@return string
local function name_of(run_id, pack) return naming.part(run_id, "files-" .. pack.digest) end

---@param run_id string
---@param metadata fun(name: string): table
---@return table[]
function Bundle:manifests(run_id, metadata)
  return tables.map(self.packs, function(pack)
    local data, binary = {}, {}
    for i, file in ipairs(pack.files) do
      -- JSON writes a control character as six bytes, by which a file could outgrow a request.
      local is_text = utf8.len(file.content) and #core.json.encode(file.content) <= 2 * #file.content + 2
      if is_text then
        data["f" .. i] = file.content
      else
        binary["f" .. i] = core.base64_encode(file.content)
      end
    end
    return {
      apiVersion = "v1",
      kind = "ConfigMap",
      metadata = metadata(name_of(run_id, pack)),
      data = tables.unless_empty(data),
      binaryData = tables.unless_empty(binary),
    }
  end)
end

--- Each file is mounted by itself, so that the folder around it stays writable.
---@param run_id string
---@param folder string
---@return kflua.Mount[]
function Bundle:mounts(run_id, folder)
  local mounts = {}
  for p, pack in ipairs(self.packs) do
    local items = {}
    local volume = { name = "kflua-files-" .. p, configMap = { name = name_of(run_id, pack), items = items } }
    for i, file in ipairs(pack.files) do
      -- The container's user need not be the file's owner.
      local mode = file.mode | tonumber("444", 8)
      if is_executable(file) then mode = mode | tonumber("111", 8) end
      items[i] = { key = "f" .. i, path = "f" .. i, mode = mode }
      mounts[#mounts + 1] = { volume = volume, path = folder:gsub("/$", "") .. "/" .. file.path, sub_path = "f" .. i }
    end
  end
  return mounts
end

--- The runtime would make the folders around the files, which only root could then write in. The kubelet makes a subPath
--- with its volume's mode, so each folder is mounted as one: elsewhere, since a rename cannot cross mounts.
---@param volume table The emptyDir that the files are mounted in.
---@return kflua.Mount[]
function Bundle:folder_mounts(volume)
  local mounts, seen = {}, {}
  for path in tables.sorted(self.listing) do
    local folder = path:match("^(.*)/")
    if folder and not seen[folder] then
      seen[folder] = true
      table.insert(mounts, { volume = volume, path = "/kflua/folders/" .. #mounts, sub_path = folder })
    end
  end
  return mounts
end

--- The digests of the bundles that each run has uploaded.
---@type table<kflua.Owner, table<string, true>>
local uploaded = setmetatable({}, { __mode = "k" })

---@param owner kflua.Owner
function Bundle:upload(owner)
  uploaded[owner] = uploaded[owner] or {}
  if uploaded[owner][self.digest] then return end
  for _, manifest in ipairs(self:manifests(owner.id, function(name) return owner:metadata(name) end)) do
    local request = { verb = "create", resource = resources.known.configmaps, body = manifest }
    request.skip_policies, request.metadata_only = true, true
    local ok, err = tasks.try(owner.request, owner, request)
    if core.is_error(err, "AlreadyExists") then -- it may belong to a deleted run with this id, and be about to go
      request.verb, request.name = "patch", manifest.metadata.name
      request.patch_type, request.body = "merge", { metadata = manifest.metadata }
      ok, err = tasks.try(owner.request, owner, request)
    end
    tasks.unwrap(ok, err)
  end
  uploaded[owner][self.digest] = true
end

return Bundle
