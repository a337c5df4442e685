---@meta _
--- What the scripts in each folder return. docs/extending.md explains them.

---@class kflua.StepFacts
---@field name string
---@field kind string
---@field index? integer
---@field options kflua.StepOptions As the attempt had them.
---@field retries integer
---@field retries_spent integer
---@field preemptions integer The setting.
---@field history kflua.Result[] The earlier attempts.

---@class kflua.Verdict
---@field action "retry"|"fail"
---@field after? kflua.Duration
---@field options? kflua.StepOptions
---@field free? boolean

---@class kflua.LifecycleScript
---@field decide fun(attempt: kflua.Result, step: kflua.StepFacts): kflua.Verdict?

---@class kflua.PolicyScript
---@field settings? table<string, string> Their types, such as "number" or "list?".
---@field mutate? fun(object: table, ctx: kflua.PolicyContext): table?
---@field validate? fun(object: table, ctx: kflua.PolicyContext)

---@class kflua.CleanupScript
---@field kinds string[]
---@field settings? table<string, string>
---@field decide fun(object: table, ctx: kflua.CleanupContext): { action?: "delete", reason?: string, after?: number }?

---@class kflua.CommandScript
---@field summary string
---@field example? string
---@field aliases? string[]
---@field arguments? fun(parser: any)
---@field run fun(args: table): integer?

---@class kflua.Plan
---@field create? table[]
---@field update? table[]
---@field delete? table[]
---@field status? table
---@field events? { type?: "Normal"|"Warning", reason: string, message: string }[]
---@field counts? { name: string, labels: table<string, string> }[] Counters to raise once the status is written.
---@field after? number

---@class kflua.ControllerScript
---@field api_version string
---@field kind string
---@field owns? kflua.Kind[]
---@field finalizer? string
---@field reconcile fun(object: table, owned: table[], now: number, settings: table): kflua.Plan?
