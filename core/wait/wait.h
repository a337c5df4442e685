/* Waits: for an object in a watch cache (object.c), and for what can only be polled (polling.c). */
#ifndef KF_WAIT_WAIT_H
#define KF_WAIT_WAIT_H

#include <lua.h>
#include <stdbool.h>

/* Pushes an object's condition of that type if it has that status, and returns whether it has. One from
 * before the latest change of the spec says nothing about it, so it does not count if it `must_be_current`.
 */
bool kf_push_condition(lua_State *L, int object, const char *type, const char *status, bool must_be_current);

/* The waits of a client on one kind in one namespace share a cache. `shares` is the client's table of those.
 * This pushes the share for a request that names an object, and then its cache. Returns whether that is new.
 */
bool kf_share_join(lua_State *L, int shares, int backend, int request);

/* The last to leave closes the cache. */
void kf_share_leave(lua_State *L, int share);

/* The version that the client's own last write gave an object, since the share was made. */
long long kf_share_written(lua_State *L, int share, const char *name);

void kf_open_polling(lua_State *L);
void kf_open_condition(lua_State *L);
void kf_open_share(lua_State *L);
void kf_open_object_wait(lua_State *L);

#endif
