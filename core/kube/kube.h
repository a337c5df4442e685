/* The parts of the Kubernetes client that run for each request or event. lua/kflua/kube has the rest. */
#ifndef KF_KUBE_KUBE_H
#define KF_KUBE_KUBE_H

#include <lua.h>

void kf_open_path(lua_State *L);
void kf_open_cache(lua_State *L);

#endif
