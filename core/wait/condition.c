/* Reading status.conditions, which every waiter does on every event. */
#include "wait/wait.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <strings.h>

/* kubectl ignores case too. */
static bool field_is(lua_State *L, const char *field, const char *wanted) {
    bool same = lua_getfield(L, -1, field) == LUA_TSTRING && strcasecmp(lua_tostring(L, -1), wanted) == 0;
    lua_pop(L, 1);
    return same;
}

/* A condition from before the latest change of the spec says nothing about it. */
static bool is_stale(lua_State *L) {
    int top = lua_gettop(L);
    bool stale = lua_getfield(L, top, "observedGeneration") == LUA_TNUMBER &&
                 lua_getfield(L, 1, "metadata") == LUA_TTABLE &&
                 lua_getfield(L, -1, "generation") == LUA_TNUMBER && lua_compare(L, top + 1, -1, LUA_OPLT);
    lua_settop(L, top);
    return stale;
}

/* core.condition(object, type, [status = "True"], [must_be_current]) -> that condition, or nil */
static int condition(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const char *type = luaL_checkstring(L, 2), *status = luaL_optstring(L, 3, "True");
    bool must_be_current = lua_toboolean(L, 4);
    if (lua_getfield(L, 1, "status") == LUA_TTABLE && lua_getfield(L, -1, "conditions") == LUA_TTABLE)
        for (lua_Integer i = 1; lua_rawgeti(L, -1, i) == LUA_TTABLE; i++, lua_pop(L, 1))
            if (field_is(L, "type", type) && field_is(L, "status", status) &&
                !(must_be_current && is_stale(L)))
                return 1;
    lua_pushnil(L);
    return 1;
}

void kf_open_condition(lua_State *L) {
    lua_pushcfunction(L, condition);
    lua_setfield(L, -2, "condition");
}
