local kube = require("kflua.core").kube
return { all = kube.list, each = kube.each }
