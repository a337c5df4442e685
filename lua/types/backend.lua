---@meta _
--- The seam below the client: a cluster, or the local backend. Every method may wait.
--- A refusal raises a kflua.Error whose `kind` is the Status's reason ("NotFound", "AlreadyExists", "Conflict",
--- "Invalid", "Forbidden", "Expired", ...), with `status` and the server's `details`.

---@class kflua.Resource
---@field group string Empty for the core group.
---@field version string
---@field kind string
---@field plural string
---@field singular? string
---@field short_names? string[]
---@field namespaced boolean

---@class kflua.Request
---@field verb? "get"|"list"|"create"|"update"|"patch"|"delete"|"deletecollection" Absent for a stream.
---@field resource kflua.Resource
---@field namespace? string Absent for every namespace, and for a resource that has none.
---@field name? string
---@field subresource? string
---@field query? table<string, string|integer|boolean> By the API's names: labelSelector, limit, dryRun, follow, ...
---@field body? table An object, a patch or DeleteOptions. A backend never changes it.
---@field patch_type? "json"|"merge"|"apply"

---@class kflua.Stream<T>
---@field next fun(self: kflua.Stream<T>): T? Nil at the end.
---@field close fun(self: kflua.Stream<T>) Also its `__close`.

---@class kflua.WatchEvent
---@field type "ADDED"|"MODIFIED"|"DELETED"|"BOOKMARK"
---@field object table

---@class kflua.Backend
---@field namespace string The default one.
---@field address string The server's URL or the store's folder, for messages.
---@field resources fun(self: kflua.Backend, refresh?: boolean): kflua.Resource[] Preferred versions come first.
---@field request fun(self: kflua.Backend, request: kflua.Request): table The caller owns the reply.
---@field watch fun(self: kflua.Backend, request: kflua.Request): kflua.Stream<kflua.WatchEvent> Raises Expired for a 410.
---@field logs fun(self: kflua.Backend, request: kflua.Request): kflua.Stream<string> Pieces of text, cut anywhere.
---@field close fun(self: kflua.Backend)
