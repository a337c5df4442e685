/* The store of a watch cache: a table of objects by "namespace/name", and the rules by which it changes.
 * Each change is told to a function (type, object, key), which must not wait. */
#include "data/class.h"
#include "kube/kube.h"

#include <stdbool.h>

enum { OBJECTS = 1, TELL }; /* the first two arguments of each function */

static void push_metadata(lua_State *L, int object, const char *field) {
    if (lua_getfield(L, object, "metadata") != LUA_TTABLE) luaL_error(L, "an object has no metadata");
    lua_getfield(L, -1, field);
    lua_remove(L, -2);
}

static bool same_metadata(lua_State *L, int a, int b, const char *field) {
    push_metadata(L, a, field);
    push_metadata(L, b, field);
    bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return same;
}

static void push_key(lua_State *L, int object) {
    push_metadata(L, object, "namespace");
    push_metadata(L, object, "name");
    const char *namespace = lua_tostring(L, -2);
    lua_pushfstring(L, "%s/%s", namespace ? namespace : "", luaL_checkstring(L, -1));
    lua_replace(L, -3);
    lua_pop(L, 1);
}

static void change(lua_State *L, const char *type, int key, int object) {
    lua_pushvalue(L, key);
    strcmp(type, "DELETED") == 0 ? lua_pushnil(L) : lua_pushvalue(L, object);
    lua_rawset(L, OBJECTS);
    lua_pushvalue(L, TELL);
    lua_pushstring(L, type);
    lua_pushvalue(L, object);
    lua_pushvalue(L, key);
    lua_call(L, 3, 0);
}

/* Takes in the object on top of the stack, and pushes its key. A namesake with another uid is a new object.
 */
static void see(lua_State *L, bool deleted) {
    int object = lua_gettop(L), key = object + 1, old = object + 2;
    push_key(L, object);
    lua_pushvalue(L, key);
    bool known = lua_rawget(L, OBJECTS) != LUA_TNIL;
    if (known && !same_metadata(L, old, object, "uid")) change(L, "DELETED", key, old), known = false;
    if (deleted) {
        if (known) change(L, "DELETED", key, object);
    } else if (!known || !same_metadata(L, old, object, "resourceVersion")) {
        change(L, known ? "MODIFIED" : "ADDED", key, object);
    }
    lua_settop(L, key);
}

/* cache.apply(objects, tell, type, object) */
static int cache_apply(lua_State *L) {
    lua_settop(L, 4);
    see(L, strcmp(luaL_checkstring(L, 3), "DELETED") == 0);
    return 0;
}

/* cache.replace(objects, tell, items) tells what a whole new list shows to have been missed */
static int cache_replace(lua_State *L) {
    enum { ITEMS = 3, LISTED };
    lua_settop(L, ITEMS);
    lua_newtable(L);
    for (lua_Integer i = 1; lua_rawgeti(L, ITEMS, i) != LUA_TNIL; i++) {
        see(L, false);
        lua_insert(L, -2);
        lua_rawset(L, LISTED);
    }
    for (; lua_next(L, OBJECTS); lua_pop(L, 2)) {
        lua_pushvalue(L, -2);
        if (lua_rawget(L, LISTED) == LUA_TNIL) change(L, "DELETED", LISTED + 1, LISTED + 2);
    }
    return 0;
}

void kf_open_cache(lua_State *L) {
    static const luaL_Reg functions[] = {{"apply", cache_apply}, {"replace", cache_replace}, {0}};
    kf_set_library(L, "cache", functions);
}
