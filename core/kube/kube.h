/* The Kubernetes client. lua/types/kube.lua describes what Lua gets of it, as `core.kube`.
 *
 *   connection.c  a server: its pool, its pace, its outages        list.c     paging
 *   call.c        one request, through logins and retries          watcher.c  the list-and-watch loop
 *   watch.c       a watch's events                                 cache.c    objects, and their listeners
 *   log.c         a container's log, across reconnects
 *
 * Those on the left speak HTTP. Those on the right speak to a backend, and so serve the local one too. */
#ifndef KF_KUBE_KUBE_H
#define KF_KUBE_KUBE_H

#include <lua.h>

/* Pushes the path and the query of a kflua.Request. */
const char *kf_push_api_path(lua_State *L, int request);

/* Pushes the error for a refusal. Its body is a Status, other JSON, text or nil. */
void kf_push_status_error(lua_State *L, int code, int body);

/* kube.list(backend, request, [trim]) -> items, resource version */
int kf_list(lua_State *L);

/* Each adds to `core.kube`, in the table on top of the stack. */
void kf_open_path(lua_State *L);
void kf_open_status(lua_State *L);
void kf_open_retry(lua_State *L);
void kf_open_connection(lua_State *L);
void kf_open_api_call(lua_State *L);
void kf_open_watch(lua_State *L);
void kf_open_log(lua_State *L);
void kf_open_log_filter(lua_State *L);
void kf_open_list(lua_State *L);
void kf_open_cache(lua_State *L);

#endif
