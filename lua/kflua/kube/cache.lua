return { start = require("kflua.core").kube.cache }
