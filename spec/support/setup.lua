-- The core brings the searcher by which the private modules are found.
require "kflua.core"

require("spec.support.leaks").install(require "busted")
