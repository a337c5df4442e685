--- Tar archives that no tar would write.
local tar = { END = ("\0"):rep(1024) }

--- `kind` is "0" for a file, "1" for a hard link, "2" for a symbolic one and "5" for a folder.
function tar.entry(kind, name, link, content, mode)
  content = content or ""
  local function header(sum)
    local numbers = ("%07d\0%07o\0%07o\0%011o\0%011o\0"):format(mode or 755, 0, 0, #content, 0)
    return ("c100c48c8c1c100c255"):pack(name, numbers, sum, kind, link or "", "ustar\00000")
  end
  local sum = 0
  for _, byte in ipairs { header((" "):rep(8)):byte(1, -1) } do
    sum = sum + byte
  end
  return header(("%06o\0 "):format(sum)) .. content .. ("\0"):rep(-#content % 512)
end

return tar
