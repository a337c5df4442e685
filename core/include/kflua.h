/* kflua for C hosts. */
#ifndef KFLUA_H
#define KFLUA_H

#ifdef __cplusplus
extern "C" {
#endif

#include <lua.h>

#define KFLUA_API __attribute__((visibility("default")))

/* The loaders of `require "kflua"` and of its private C core, for luaL_requiref or package.preload. */
KFLUA_API int luaopen_kflua(lua_State *L);
KFLUA_API int luaopen_kflua_core(lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
