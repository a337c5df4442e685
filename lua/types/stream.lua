---@meta _
--- core/stream. A function that is given a pipe or a socket takes it over, and closes it.

---@class kflua.core
---@field stream kflua.core.stream

---@class kflua.core.Pipe
---@field read fun(self): string?
---@field has_data fun(self): boolean Waits for data, or for the end.
---@field write fun(self, text: string): boolean
---@field close fun(self)

--- A command's own ends of its pipes.
---@alias kflua.Pipes { stdin?: kflua.core.Pipe, stdout: kflua.core.Pipe, stderr: kflua.core.Pipe }

---@class kflua.core.stream
---@field pipe fun(): kflua.core.Pipe, kflua.core.Pipe The end to read, and the end to write.
---@field accept_key fun(key: string): string
---@field exec fun(transfer: kflua.core.Transfer, stdin?: kflua.core.Pipe, stdout: kflua.core.Pipe, stderr: kflua.core.Pipe, timeout?: number, on_stall?: function): string, boolean, boolean The Status, whether it was cut, and whether for silence.
---@field forward fun(to: kflua.core.Transfer|integer, socket: kflua.core.Socket, timeout?: number): string, boolean, boolean An error's text, whether it was cut, and whether for silence.
---@field pack fun(path: string, pipe: kflua.core.Pipe): boolean Whether all of it was written.
---@field unpack fun(folder: string, pipe: kflua.core.Pipe): boolean, string Whether it was whole; "MODE PATH\0" for each folder.
