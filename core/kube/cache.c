#include "kube/cache.h"

#include "data/class.h"
#include "data/error.h"
#include "kube/fields.h"
#include "kube/kube.h"

#define CACHE_TYPE "kflua.kube.cache"
#define LISTENING_TYPE "kflua.kube.listening"

/* A cache's `groups` and `listeners` are tables of tables, and hold no empty one. Pops a value into
 * cache[field][group][key]. */
static void set_member(lua_State *L, int self, const char *field, int group, int key) {
    int value = lua_gettop(L), outer = value + 1, inner = value + 2;
    lua_getfield(L, self, field);
    lua_pushvalue(L, group);
    if (lua_rawget(L, outer) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
    }
    lua_pushvalue(L, key);
    lua_pushvalue(L, value);
    lua_rawset(L, inner);
    lua_pushnil(L);
    bool is_empty = lua_isnil(L, value) && !lua_next(L, inner);
    lua_settop(L, inner);
    lua_pushvalue(L, group);
    lua_pushvalue(L, is_empty ? value : inner);
    lua_rawset(L, outer);
    lua_settop(L, value - 1);
}

/* Pushes cache[field][key]. */
static int push_entry(lua_State *L, int self, const char *field, int key) {
    lua_getfield(L, self, field);
    lua_pushvalue(L, key);
    int type = lua_rawget(L, -2);
    lua_remove(L, -2);
    return type;
}

/* Pops a value into cache[field][key]. */
static void set_entry(lua_State *L, int self, const char *field, int key) {
    lua_getfield(L, self, field);
    lua_pushvalue(L, key);
    lua_rotate(L, -3, 2);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static void tell(lua_State *L, int self, int group, const char *type, int object, int key) {
    if (push_entry(L, self, "listeners", group) == LUA_TTABLE) {
        for (lua_pushnil(L); lua_next(L, -2);) {
            lua_copy(L, -2, -1);
            lua_pushstring(L, type);
            lua_pushvalue(L, object);
            lua_pushvalue(L, key);
            lua_call(L, 3, 0);
        }
    }
    lua_pop(L, 1);
}

/* Files an object under the name that the option `group` gives it. Pushes the group whose listeners are to
 * hear. */
static void regroup(lua_State *L, int self, int key, int object, bool is_deleted) {
    int before = lua_gettop(L) + 1, now = before + 1;
    push_entry(L, self, "group_of", key);
    if (lua_getfield(L, self, "group") != LUA_TNIL) {
        lua_pushvalue(L, object);
        lua_call(L, 1, 1);
    }
    bool had_group = lua_toboolean(L, before), has_group = lua_toboolean(L, now);
    if (had_group && (is_deleted || !lua_rawequal(L, before, now))) {
        lua_pushnil(L);
        set_member(L, self, "groups", before, key);
        lua_pushnil(L);
        set_entry(L, self, "group_of", key);
    }
    if (has_group && !is_deleted) {
        lua_pushvalue(L, object);
        set_member(L, self, "groups", now, key);
        lua_pushvalue(L, now);
        set_entry(L, self, "group_of", key);
    }
    if (has_group || !had_group) lua_copy(L, has_group ? now : key, before);
    lua_settop(L, before);
}

static void change(lua_State *L, int self, const char *type, int key, int object) {
    bool is_deleted = strcmp(type, "DELETED") == 0;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (is_deleted) {
        lua_pushnil(L);
    } else {
        lua_pushvalue(L, object);
    }
    set_entry(L, self, "objects", key);
    regroup(L, self, key, object, is_deleted);
    tell(L, self, lua_gettop(L), type, object, key);
    lua_pushliteral(L, "*");
    tell(L, self, lua_gettop(L), type, object, key);
    lua_pop(L, 2);
}

static bool same_metadata(lua_State *L, int a, int b, const char *field) {
    kf_push_subfield(L, a, "metadata", field);
    kf_push_subfield(L, b, "metadata", field);
    bool same = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return same;
}

/* A namesake with another uid is a new object. */
void kf_cache_apply(lua_State *L, int self, int object, bool is_deleted) {
    int key = lua_gettop(L) + 1, old = key + 1;
    kf_push_key(L, object);
    bool is_known = push_entry(L, self, "objects", key) != LUA_TNIL;
    if (is_known && !same_metadata(L, old, object, "uid")) {
        change(L, self, "DELETED", key, old);
        is_known = false;
    }
    if (is_deleted) {
        if (is_known) change(L, self, "DELETED", key, object);
    } else if (!is_known || !same_metadata(L, old, object, "resourceVersion")) {
        change(L, self, is_known ? "MODIFIED" : "ADDED", key, object);
    }
    lua_settop(L, key - 1);
}

static kf_signal *signal_of(lua_State *L, int self) {
    lua_getfield(L, self, "changed");
    kf_signal *changed = kf_check_signal(L, -1);
    lua_pop(L, 1);
    return changed;
}

static void set_synced(lua_State *L, int self, bool is_synced) {
    lua_pushboolean(L, is_synced);
    lua_setfield(L, self, "synced");
    kf_notify(signal_of(L, self));
}

/* Listeners are told what a whole new list shows to have been missed. */
void kf_cache_replace(lua_State *L, int self, int items) {
    int listed = lua_gettop(L) + 1, objects = listed + 1, key = listed + 2, object = listed + 3;
    lua_newtable(L);
    lua_getfield(L, self, "objects");
    for (lua_Integer i = 1; lua_rawgeti(L, items, i) != LUA_TNIL; i++) {
        kf_cache_apply(L, self, lua_gettop(L), false);
        kf_push_key(L, -1);
        lua_insert(L, -2);
        lua_rawset(L, listed);
    }
    for (; lua_next(L, objects); lua_settop(L, key)) {
        lua_pushvalue(L, key);
        if (lua_rawget(L, listed) == LUA_TNIL) change(L, self, "DELETED", key, object);
    }
    lua_settop(L, listed - 1);
    set_synced(L, self, true);
}

void kf_cache_fail(lua_State *L, int self, int error) {
    if (kf_flag(L, self, "failure")) return;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    lua_pushvalue(L, error);
    lua_setfield(L, self, "failure");
    kf_notify(signal_of(L, self));
    lua_getfield(L, self, "listeners");
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        int group = lua_gettop(L) - 1;
        tell(L, self, group, "ERROR", error, group);
    }
    lua_pop(L, 1);
}

static void stop_watcher(lua_State *L, int self) {
    if (lua_getfield(L, self, "task") != LUA_TNIL) kf_cancel_task(L, -1);
    lua_pop(L, 1);
}

void kf_cache_restart(lua_State *L, int self, int request) {
    stop_watcher(L, self);
    set_synced(L, self, false);
    lua_pushvalue(L, request);
    lua_setfield(L, self, "request");
    lua_pushcfunction(L, kf_watcher);
    lua_pushvalue(L, self);
    kf_spawn_daemon(L, 1);
    lua_setfield(L, self, "task");
}

void kf_cache_close(lua_State *L, int self) {
    stop_watcher(L, self);
    kf_push_error(L, "Cancelled", "the watch was closed");
    kf_cache_fail(L, self, lua_gettop(L));
    lua_pop(L, 1);
}

kf_signal *kf_cache_unsynced(lua_State *L, int self) {
    if (kf_push_field(L, self, "failure") != LUA_TNIL) lua_error(L);
    lua_pop(L, 1);
    return kf_flag(L, self, "synced") ? NULL : signal_of(L, self);
}

void kf_cache_listen(lua_State *L, int self, int group, int listener) {
    lua_pushboolean(L, true);
    set_member(L, self, "listeners", group, listener);
}

void kf_cache_unlisten(lua_State *L, int self, int group, int listener) {
    lua_pushnil(L);
    set_member(L, self, "listeners", group, listener);
}

int kf_cache_new(lua_State *L) {
    enum { BACKEND = 1, REQUEST, OPTIONS, SELF };
    static const char *const tables[] = {"objects", "groups", "group_of", "listeners"};
    luaL_checktype(L, REQUEST, LUA_TTABLE);
    lua_settop(L, OPTIONS);
    lua_createtable(L, 0, 12);
    lua_pushvalue(L, OPTIONS);
    kf_merge_fields(L);
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        lua_newtable(L);
        lua_setfield(L, SELF, tables[i]);
    }
    lua_pushvalue(L, BACKEND);
    lua_setfield(L, SELF, "backend");
    kf_push_signal(L);
    lua_setfield(L, SELF, "changed");
    luaL_setmetatable(L, CACHE_TYPE);
    kf_cache_restart(L, SELF, REQUEST);
    return 1;
}

static int sync_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    for (kf_signal *changed; (changed = kf_cache_unsynced(L, 1));)
        kf_await(L, changed, KF_FOREVER, ctx, sync_k);
    lua_settop(L, 1);
    return 1;
}

/* cache:sync() waits for the first list, and gives the cache */
static int cache_sync(lua_State *L) { return sync_k(L, LUA_OK, 0); }

/* cache:has_seen(version) -> whether its watch has come as far as a write */
static int cache_has_seen(lua_State *L) {
    lua_pushboolean(L, kf_version_number(kf_text_field(L, 1, "version")) >=
                           kf_version_number(lua_tostring(L, 2)));
    return 1;
}

/* cache:members(group) -> its objects by key */
static int cache_members(lua_State *L) {
    if (push_entry(L, 1, "groups", 2) == LUA_TNIL) lua_newtable(L);
    return 1;
}

static int stop_listening(lua_State *L) {
    kf_cache_unlisten(L, lua_upvalueindex(1), lua_upvalueindex(2), lua_upvalueindex(3));
    return 0;
}

static int listening_close(lua_State *L) {
    lua_getfield(L, 1, "close");
    lua_call(L, 0, 0);
    return 0;
}

/* cache:listen(group, listener) -> a closable */
static int cache_listen(lua_State *L) {
    luaL_checktype(L, 3, LUA_TFUNCTION);
    lua_createtable(L, 0, 1);
    luaL_setmetatable(L, LISTENING_TYPE);
    for (int i = 1; i <= 3; i++) lua_pushvalue(L, i);
    lua_pushcclosure(L, stop_listening, 3);
    lua_setfield(L, -2, "close");
    kf_cache_listen(L, 1, 2, 3);
    return 1;
}

static int cache_close(lua_State *L) {
    kf_cache_close(L, 1);
    return 0;
}

void kf_open_cache(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"sync", cache_sync},     {"has_seen", cache_has_seen}, {"members", cache_members},
        {"listen", cache_listen}, {"close", cache_close},       {0},
    };
    static const luaL_Reg none[] = {{0}}, functions[] = {{"cache", kf_cache_new}, {0}};
    kf_new_scoped_class(L, CACHE_TYPE, methods, cache_close);
    kf_new_scoped_class(L, LISTENING_TYPE, none, listening_close);
    kf_open_watcher(L);
    kf_set_library(L, "kube", functions);
}
