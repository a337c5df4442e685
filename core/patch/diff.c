/* A JSON Patch from one document to another, the same each time. */
#include "data/buffer.h"
#include "data/class.h"
#include "data/error.h"
#include "data/options.h"
#include "data/value.h"
#include "patch/patch.h"

enum { OPERATIONS = 3 }; /* a stack slot */

/* `value` is a stack index, or 0 for none. */
static void add_operation(lua_State *L, const kf_buffer *path, const char *name, int value) {
    lua_createtable(L, 0, 3);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "op");
    kf_buffer_push(path);
    lua_setfield(L, -2, "path");
    if (value) kf_push_copy(L, value), lua_setfield(L, -2, "value");
    lua_rawseti(L, OPERATIONS, (lua_Integer)lua_rawlen(L, OPERATIONS) + 1);
}

/* Pops a key, and adds it to the path. */
static void add_token(lua_State *L, kf_buffer *path) {
    size_t size;
    const char *key = lua_tolstring(L, -1, &size);
    kf_buffer_add_char(path, '/');
    for (const char *c = key; c < key + size; c++)
        *c == '~' || *c == '/' ? kf_buffer_add(path, *c == '~' ? "~0" : "~1", 2)
                               : kf_buffer_add_char(path, *c);
    lua_pop(L, 1);
}

static void diff(lua_State *L, kf_buffer *path, int depth);

/* Pops an old value and a new one, either of which may be nil, and the key above them. */
static void diff_member(lua_State *L, kf_buffer *path, int depth) {
    size_t size = path->size;
    add_token(L, path);
    if (lua_isnil(L, -1)) { /* both are nil if the key has been collected meanwhile */
        if (!lua_isnil(L, -2)) add_operation(L, path, "remove", 0);
    } else if (lua_isnil(L, -2)) {
        add_operation(L, path, "add", lua_gettop(L));
    } else {
        diff(L, path, depth + 1);
    }
    lua_pop(L, 2);
    path->size = size;
}

static void diff_objects(lua_State *L, kf_buffer *path, int depth) {
    int new = lua_gettop(L), old = new - 1, keys = new + 1;
    for (int side = old; side <= new; side++, lua_settop(L, new)) {
        lua_Integer count = kf_push_sorted_keys(L, side);
        if (count < 0) kf_raise(L, "Invalid", "patch.diff: a list has a hole, or a key is no string");
        for (lua_Integer i = 1; i <= count; i++, lua_settop(L, keys)) {
            lua_rawgeti(L, keys, i);
            if (lua_rawget(L, old) != LUA_TNIL && side == new) continue;
            lua_rawgeti(L, keys, i);
            lua_rawget(L, new);
            lua_rawgeti(L, keys, i);
            diff_member(L, path, depth);
        }
    }
}

static bool same_elements(lua_State *L, int old, lua_Integer i, lua_Integer j) {
    lua_rawgeti(L, old, i);
    lua_rawgeti(L, old + 1, j);
    bool same = kf_equal(L, -2, -1);
    lua_pop(L, 2);
    return same;
}

/* The common end is left alone, so that one insertion or removal is one operation. */
static void diff_lists(lua_State *L, kf_buffer *path, int depth) {
    int new = lua_gettop(L), old = new - 1;
    lua_Integer old_end = (lua_Integer)lua_rawlen(L, old), new_end = (lua_Integer)lua_rawlen(L, new);
    while (old_end != new_end && old_end > 0 && new_end > 0 && same_elements(L, old, old_end, new_end))
        old_end--, new_end--;
    for (lua_Integer i = 1; i <= old_end || i <= new_end; i++) {
        i <= old_end ? (void)lua_rawgeti(L, old, i) : lua_pushnil(L);
        i <= new_end ? (void)lua_rawgeti(L, new, i) : lua_pushnil(L);
        lua_pushinteger(L, i <= new_end ? i - 1 : new_end);
        diff_member(L, path, depth);
    }
}

/* Compares the two values on top of the stack. */
static void diff(lua_State *L, kf_buffer *path, int depth) {
    kf_descend(L, depth);
    kf_shape old = kf_shape_of(L, -2), new = kf_shape_of(L, -1);
    if (old == KF_LIST && new == KF_LIST) {
        diff_lists(L, path, depth);
    } else if (old == KF_OBJECT && (new == KF_OBJECT || new == KF_BARE)) {
        diff_objects(L, path, depth);
    } else if (!kf_equal(L, -2, -1)) {
        add_operation(L, path, "replace", lua_gettop(L));
    }
}

static int patch_diff(lua_State *L) {
    kf_refuse_options(L, 2, "patch.diff");
    kf_buffer path;
    luaL_checkany(L, 2);
    lua_settop(L, 2);
    kf_new_list(L, 0);
    kf_buffer_init(L, &path);
    lua_pushvalue(L, 1);
    lua_pushvalue(L, 2);
    diff(L, &path, 0);
    lua_settop(L, OPERATIONS);
    return 1;
}

void kf_open_diff(lua_State *L) {
    static const luaL_Reg functions[] = {{"diff", patch_diff}, {0}};
    kf_set_library(L, "patch", functions);
}
