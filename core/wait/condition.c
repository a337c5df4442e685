/* Reading status.conditions, which every waiter does on every event. */
#include "kube/fields.h"
#include "wait/wait.h"

#include <math.h>
#include <strings.h>

/* kubectl ignores case too. */
static bool field_is(lua_State *L, int condition, const char *field, const char *wanted) {
    const char *text = kf_text_field(L, condition, field);
    return text && strcasecmp(text, wanted) == 0;
}

static bool is_stale(lua_State *L, int object, int condition) {
    kf_push_field(L, object, "metadata");
    double generation = kf_number_field(L, -1, "generation", 0);
    lua_pop(L, 1);
    return kf_number_field(L, condition, "observedGeneration", HUGE_VAL) < generation;
}

bool kf_push_condition(lua_State *L, int object, const char *type, const char *status, bool must_be_current) {
    int list = lua_gettop(L) + 1, condition = list + 1;
    object = lua_absindex(L, object);
    bool has_list = kf_push_subfield(L, object, "status", "conditions") == LUA_TTABLE;
    for (lua_Integer i = 1; has_list && lua_rawgeti(L, list, i) == LUA_TTABLE; i++, lua_pop(L, 1)) {
        if (!field_is(L, condition, "type", type) || !field_is(L, condition, "status", status)) continue;
        if (must_be_current && is_stale(L, object, condition)) continue;
        lua_remove(L, list);
        return true;
    }
    lua_settop(L, list - 1);
    return false;
}

/* core.condition(object, type, [status = "True"], [must_be_current]) -> that condition, or nil */
static int condition(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const char *type = luaL_checkstring(L, 2), *status = luaL_optstring(L, 3, "True");
    if (!kf_push_condition(L, 1, type, status, lua_toboolean(L, 4))) lua_pushnil(L);
    return 1;
}

void kf_open_condition(lua_State *L) {
    lua_pushcfunction(L, condition);
    lua_setfield(L, -2, "condition");
}
