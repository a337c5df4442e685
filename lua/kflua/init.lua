local core = require "kflua.core"

return { version = core.version }
