/* A watch cache: one list and one watch keep a set of objects current for any number of listeners.
 * It is a table, whose fields lua/types/kube.lua describes; `self` is its place on the stack. */
#ifndef KF_KUBE_CACHE_H
#define KF_KUBE_CACHE_H

#include "loop/loop.h"

/* kube.cache(backend, request, [{ group, trim }]) */
int kf_cache_new(lua_State *L);

/* Makes it list and watch by another request. Its listeners hear of the difference. */
void kf_cache_restart(lua_State *L, int self, int request);

void kf_cache_close(lua_State *L, int self);

/* NULL once its first list is in, and else the signal to wait for. It raises the cache's failure. */
kf_signal *kf_cache_unsynced(lua_State *L, int self);

/* The listener gets (type, object, key) for each change in a group, and must not wait. */
void kf_cache_listen(lua_State *L, int self, int group, int listener);
void kf_cache_unlisten(lua_State *L, int self, int group, int listener);

/* These three are for its watcher. */
void kf_cache_apply(lua_State *L, int self, int object, bool is_deleted);
void kf_cache_replace(lua_State *L, int self, int items);
void kf_cache_fail(lua_State *L, int self, int error);

/* The function of the task that feeds the cache in its first argument, until it fails or is cancelled. */
int kf_watcher(lua_State *L);
void kf_open_watcher(lua_State *L);

#endif
