/* Userdata types and function tables, made one way. */
#ifndef KF_DATA_CLASS_H
#define KF_DATA_CLASS_H

#include <lauxlib.h>
#include <string.h>

/* Registers a type. `release`, if given, is its __gc and its __close, so it must be safe to repeat. */
static inline void kf_new_class(lua_State *L, const char *type, const luaL_Reg *methods,
                                lua_CFunction release) {
    luaL_newmetatable(L, type);
    lua_newtable(L);
    luaL_setfuncs(L, methods, 0);
    lua_setfield(L, -2, "__index");
    if (release) {
        lua_pushcfunction(L, release);
        lua_setfield(L, -2, "__gc");
        lua_pushcfunction(L, release);
        lua_setfield(L, -2, "__close");
    }
    lua_pop(L, 1);
}

/* The same for a type whose release runs Lua, and so is for a scope's end alone and not for the collector. */
static inline void kf_new_scoped_class(lua_State *L, const char *type, const luaL_Reg *methods,
                                       lua_CFunction release) {
    kf_new_class(L, type, methods, NULL);
    luaL_getmetatable(L, type);
    lua_pushcfunction(L, release);
    lua_setfield(L, -2, "__close");
    lua_pop(L, 1);
}

/* Pushes a zeroed userdata of a type: the owner comes first, and the resource after it. */
static inline void *kf_new_object(lua_State *L, size_t size, int user_values, const char *type) {
    void *object = memset(lua_newuserdatauv(L, size, user_values), 0, size);
    luaL_setmetatable(L, type);
    return object;
}

/* Adds functions to the table `name` within the table on top of the stack. */
static inline void kf_set_library(lua_State *L, const char *name, const luaL_Reg *functions) {
    luaL_getsubtable(L, -1, name);
    luaL_setfuncs(L, functions, 0);
    lua_pop(L, 1);
}

#endif
