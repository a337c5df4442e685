---@meta _
--- The seam below the watch cache: a cluster, or the local backend. Every method may wait.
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
---@field verb? "get"|"list"|"create"|"update"|"patch"|"delete" Absent for a stream.
---@field resource kflua.Resource
---@field namespace? string Absent for every namespace, and for a resource that has none.
---@field name? string
---@field subresource? string
---@field query? table<string, any> By the API's names: labelSelector, limit, dryRun, follow, ...
---@field body? table An object, a patch or DeleteOptions. A backend never changes it.
---@field patch_type? "json"|"merge"|"apply"
---@field managed_fields? boolean Keeps them in the reply.
---@field metadata_only? boolean The rest of the reply is not needed.
---@field unread? boolean None of the reply is needed.
---@field status_only? boolean A pod's command, variables, volumes and tolerations are not needed.
---@field skip_policies? boolean It is about kflua's own records, which policies do not judge.
---@field urgent? boolean It must not queue behind other requests.
---@field guard? fun() Called before each try; it may wait, or raise.

---@class kflua.Stream<T>: { next: (fun(self: any): T?), close: fun(self: any) }

---@class kflua.WatchEvent
---@field type "ADDED"|"MODIFIED"|"DELETED"|"BOOKMARK"|"ERROR"
---@field object table

---@class kflua.Workspace
---@field path string As a pod sees it.
---@field claim? string
---@field folder? string Within the claim.

---@class kflua.Backend
---@field name "cluster"|"local"
---@field title string For messages.
---@field namespace string The default one.
---@field parallelism integer The default for a fan-out.
---@field needs_image? boolean
---@field resources fun(self: kflua.Backend, refresh?: boolean): kflua.Resource[] Preferred versions come first.
---@field schemas_of fun(self: kflua.Backend, resource: kflua.Resource): table? The OpenAPI schemas of its group.
---@field request fun(self: kflua.Backend, request: kflua.Request): table The caller owns the reply.
---@field watch fun(self: kflua.Backend, request: kflua.Request): kflua.Stream<kflua.WatchEvent>
---@field logs fun(self: kflua.Backend, request: kflua.Request): kflua.Stream<string> Pieces of text, cut anywhere.
---@field check_pod fun(self: kflua.Backend, spec: table): string? Why it cannot run such a pod.
---@field workspace fun(self: kflua.Backend, run_id: string, claim?: string): kflua.Workspace?
---@field has_running? fun(self: kflua.Backend, run_id: string): boolean Where jobs depend on their driver's process.
---@field peer fun(self: kflua.Backend, service: string, hostname: string, port: integer): string, integer Where a pod is found.
---@field close fun(self: kflua.Backend)
