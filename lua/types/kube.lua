---@meta _
--- core/kube and core/wait: the Kubernetes client's machinery.

---@class kflua.core
---@field kube kflua.core.kube

---@class kflua.core.kube
---@field connection fun(settings: kflua.core.ConnectionSettings): kflua.core.Connection
---@field path fun(request: kflua.Request): string With the query. It refuses a name that would leave its segment.
---@field status_error fun(code: integer, body: any): kflua.Error The body is a Status, or text.
---@field list fun(backend: kflua.Backend, request: kflua.Request, trim?: fun(object: table)): table[], string Every item of one snapshot, and its version.
---@field each fun(backend: kflua.Backend, request: kflua.Request): fun(): table? It holds one page.
---@field cache fun(backend: kflua.Backend, request: kflua.Request, options?: kflua.CacheOptions): kflua.Cache
---@field wait fun(backend: kflua.Backend, shares: kflua.core.Shares, request: kflua.Request, options: table, seen: table): table?
---@field note_write fun(shares: kflua.core.Shares, request: kflua.Request, reply: table)
---@field retry_delay fun(err: kflua.Error, facts: table): number? What the connection decides, for the specs.
---@field join_log fun(replies: string[][], keeps_stamps?: boolean): string Likewise, what it makes of a log.

--- Where a client's waits keep the caches that they share. It begins empty.
---@class kflua.core.Shares

---@class kflua.core.ConnectionSettings
---@field address string For messages.
---@field base string What a path is appended to.
---@field headers string[] Lines for every request.
---@field cluster_label string
---@field user_label string
---@field request_rate number
---@field request_timeout number
---@field outage_timeout number
---@field verbose? boolean Each request is reported.
---@field login kflua.Login
---@field new_session fun(credential: kflua.Credential): kflua.core.HttpSession
---@field report fun(event: "request"|"warning"|"outage"|"recovery", ...: any) It must not wait.
---@field recover fun(connection: kflua.core.Connection, request: kflua.Request, err: kflua.Error): table? The reply to a refused write whose earlier try may have arrived.

---@class kflua.core.Connection
---@field request fun(self, request: kflua.Request|{ path: string, accept?: string }): any
---@field open fun(self, request: kflua.Request): kflua.core.Transfer It has a status below 300, and the caller closes it.
---@field watch fun(self, request: kflua.Request): kflua.Stream<kflua.WatchEvent>
---@field logs fun(self, request: kflua.Request): kflua.Stream<string>
---@field close fun(self)

---@alias kflua.Listener fun(type: string, object: table, key: string)

---@class kflua.CacheOptions
---@field group? fun(object: table): string? Files each object under a name of the caller's, for `members` and `listen`.
---@field trim? fun(object: table) Drops what nobody needs.

--- One list and one watch keep a set of objects current for any number of listeners.
---@class kflua.Cache: kflua.Closable
---@field objects table<string, table> By "namespace/name". Nobody may change them.
---@field failure? kflua.Error Why it has stopped. Listeners get it as an event of the type "ERROR".
---@field synced boolean
---@field request kflua.Request
---@field sync fun(self): kflua.Cache Waits for the first list.
---@field has_seen fun(self, version: string): boolean Whether its watch has come as far as a write.
---@field members fun(self, group: string): table<string, table>
---@field listen fun(self, group: string, listener: kflua.Listener): kflua.Closable The group may be an object's key if there are no groups, or "*". The listener must not wait.
