/* The cache that waits share. While they all wait for one name, it lists and watches that name alone. A
 * second name widens it to the whole kind, so that any number of waits have one watch. */
#include "data/class.h"
#include "kube/cache.h"
#include "kube/fields.h"
#include "wait/wait.h"

static void push_share_key(lua_State *L, int request) {
    const char *namespace = kf_text_field(L, request, "namespace");
    lua_pushfstring(L, "%s.%s/%s/%s", kf_text_subfield(L, request, "resource", "plural"),
                    kf_text_subfield(L, request, "resource", "group"),
                    kf_text_subfield(L, request, "resource", "version"), namespace ? namespace : "");
}

/* With no name, it is for the whole kind. */
static void push_cache_request(lua_State *L, int request, const char *name) {
    kf_push_get_request(L, request);
    kf_set_text(L, "verb", NULL);
    kf_set_text(L, "name", NULL);
    if (!name) return;
    lua_createtable(L, 0, 1);
    lua_pushfstring(L, "metadata.name=%s", name);
    lua_setfield(L, -2, "fieldSelector");
    lua_setfield(L, -2, "query");
}

static void push_new_share(lua_State *L, int shares, int key, int backend, int request) {
    const char *name = kf_text_field(L, request, "name");
    if (strpbrk(name, ",=!\\ ")) name = NULL; /* it would have a meaning in a selector */
    lua_createtable(L, 0, 6);
    kf_set_text(L, "name", name);
    lua_pushvalue(L, shares);
    lua_setfield(L, -2, "shares");
    lua_pushvalue(L, key);
    lua_setfield(L, -2, "key");
    lua_newtable(L);
    lua_setfield(L, -2, "written");
    lua_pushcfunction(L, kf_cache_new);
    lua_pushvalue(L, backend);
    push_cache_request(L, request, name);
    lua_call(L, 2, 1);
    lua_setfield(L, -2, "cache");
    lua_pushvalue(L, key);
    lua_pushvalue(L, -2);
    lua_rawset(L, shares);
}

static lua_Integer add_waiters(lua_State *L, int share, int more) {
    lua_Integer waiters = (lua_Integer)kf_number_field(L, share, "waiters", 0) + more;
    lua_pushinteger(L, waiters);
    lua_setfield(L, share, "waiters");
    return waiters;
}

bool kf_share_join(lua_State *L, int shares, int backend, int request) {
    int key = lua_gettop(L) + 1, share = key + 1, cache = key + 2;
    push_share_key(L, request);
    lua_pushvalue(L, key);
    lua_rawget(L, shares);
    kf_push_field(L, share, "cache");
    bool is_new = lua_isnil(L, share) || kf_flag(L, cache, "failure");
    const char *only = kf_text_field(L, share, "name");
    if (is_new) {
        lua_settop(L, key);
        push_new_share(L, shares, key, backend, request);
        kf_push_field(L, share, "cache");
    } else if (only && !kf_is_text(kf_text_field(L, request, "name"), only)) {
        push_cache_request(L, request, NULL);
        kf_cache_restart(L, cache, lua_gettop(L));
        lua_pop(L, 1);
        lua_pushnil(L);
        lua_setfield(L, share, "name");
        is_new = true;
    }
    add_waiters(L, share, 1);
    lua_remove(L, key);
    return is_new;
}

void kf_share_leave(lua_State *L, int share) {
    int top = lua_gettop(L), shares = top + 1, key = top + 2;
    if (add_waiters(L, share, -1) > 0) return;
    lua_getfield(L, share, "shares");
    lua_getfield(L, share, "key");
    lua_pushvalue(L, key);
    lua_rawget(L, shares);
    if (lua_rawequal(L, -1, share)) { /* else it had failed, and another has taken its place */
        lua_pushvalue(L, key);
        lua_pushnil(L);
        lua_rawset(L, shares);
    }
    lua_getfield(L, share, "cache");
    kf_cache_close(L, lua_gettop(L));
    lua_settop(L, top);
}

long long kf_share_written(lua_State *L, int share, const char *name) {
    return kf_version_number(kf_text_subfield(L, share, "written", name));
}

/* kube.note_write(shares, request, reply), so that no wait is answered from a cache that has yet to see it */
static int note_write(lua_State *L) {
    enum { SHARES = 1, REQUEST, REPLY };
    luaL_checktype(L, SHARES, LUA_TTABLE);
    const char *name = kf_text_subfield(L, REPLY, "metadata", "name");
    lua_pushnil(L);
    if (!name || !lua_next(L, SHARES)) return 0;
    push_share_key(L, REQUEST);
    lua_rawget(L, SHARES);
    if (kf_push_field(L, -1, "written") == LUA_TTABLE)
        kf_set_text(L, name, kf_text_subfield(L, REPLY, "metadata", "resourceVersion"));
    return 0;
}

void kf_open_share(lua_State *L) {
    static const luaL_Reg functions[] = {{"note_write", note_write}, {0}};
    kf_set_library(L, "kube", functions);
}
