/* What the local backend needs of the machine. lua/kflua/backend/local builds the store and the node on it.
 */
#ifndef KF_LOCAL_LOCAL_H
#define KF_LOCAL_LOCAL_H

#include <lua.h>

/* Raises a Storage error from errno, as in "cannot read PATH: no such file or directory". */
int kf_raise_errno(lua_State *L, const char *verb, const char *path);

/* The descriptor of the lock at index. */
int kf_check_lock(lua_State *L, int index);

void kf_open_files(lua_State *L);
void kf_open_lock(lua_State *L);
void kf_open_file_events(lua_State *L);
void kf_open_process(lua_State *L);
void kf_open_system(lua_State *L);

#endif
