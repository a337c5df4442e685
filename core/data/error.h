/* Error tables: { kind, message, ... } with __tostring and __concat. */
#ifndef KF_DATA_ERROR_H
#define KF_DATA_ERROR_H

#include <lua.h>
#include <stdbool.h>

/* Formats are those of lua_pushfstring. */
void kf_push_error(lua_State *L, const char *kind, const char *format, ...);
int kf_raise(lua_State *L, const char *kind, const char *format, ...);

/* Raises kind "Usage", with the file and line of the user's call in front of the message. */
int kf_raise_usage(lua_State *L, const char *format, ...);

/* Whether the value at index is an error table of this kind, or of any kind if that is NULL. */
bool kf_is_error(lua_State *L, int index, const char *kind);

/* Whether a frame, filled in with "S", runs the user's Lua and not C or kflua's own Lua. */
bool kf_is_user_frame(const lua_Debug *frame);

/* A message handler that returns the error unchanged and remembers the user's frames for core.trace. */
int kf_remember_trace(lua_State *L);

void kf_open_error(lua_State *L);

#endif
