/* Applying patches of both kinds, to a copy. */
#include "data/class.h"
#include "data/error.h"
#include "data/options.h"
#include "data/value.h"
#include "patch/patch.h"

/* Stack slots. */
enum { DOC = 1, PATCH, POSITION, OPERATION, NAME, PATH, FROM, VALUE };

static void refuse(lua_State *L, const char *problem) {
    const char *name = lua_type(L, NAME) == LUA_TSTRING ? lua_tostring(L, NAME) : "?";
    const char *path = lua_type(L, PATH) == LUA_TSTRING ? lua_tostring(L, PATH) : "?";
    kf_raise(L, "Invalid", "patch operation %I (%s %s): %s", lua_tointeger(L, POSITION), name, path, problem);
}

static kf_pointer check_pointer(lua_State *L, int slot) {
    kf_pointer pointer = {0};
    if (!kf_pointer_init(L, slot, &pointer))
        refuse(L, slot == PATH ? "path must be a JSON Pointer" : "from must be a JSON Pointer");
    return pointer;
}

static void push_existing(lua_State *L, int slot) {
    kf_pointer pointer = check_pointer(L, slot);
    lua_pushvalue(L, DOC);
    kf_pointer_follow(L, &pointer, false);
    if (lua_isnil(L, -1)) refuse(L, lua_pushfstring(L, "there is nothing at '%s'", lua_tostring(L, slot)));
}

/* Pushes the table that holds the target, and the target's key. Pushes nothing for the whole document. */
static bool push_place(lua_State *L, int slot) {
    kf_pointer pointer = check_pointer(L, slot);
    if (pointer.at == pointer.end) return false;
    lua_pushvalue(L, DOC);
    kf_pointer_follow(L, &pointer, true);
    if (!lua_istable(L, -1)) refuse(L, "its parent is not an object or a list");
    kf_pointer_push_key(L, &pointer);
    if (lua_isnil(L, -1)) refuse(L, "a list needs an index");
    return true;
}

/* Puts the value on top of the stack at PATH. In a list, `inserts` moves the later elements up. */
static void put(lua_State *L, bool inserts) {
    int value = lua_gettop(L), parent = value + 1;
    if (!push_place(L, PATH)) {
        lua_replace(L, DOC);
        return;
    }
    if (inserts && lua_isinteger(L, -1)) {
        lua_Integer position = lua_tointeger(L, -1), length = (lua_Integer)lua_rawlen(L, parent);
        if (position > length + 1) refuse(L, "the index is past the end of the list");
        for (lua_Integer i = length; i >= position; i--) {
            lua_rawgeti(L, parent, i);
            lua_rawseti(L, parent, i + 1);
        }
    }
    lua_pushvalue(L, value);
    lua_rawset(L, parent);
}

/* Removes a value, and pushes it. */
static void take(lua_State *L, int slot) {
    push_existing(L, slot);
    int parent = lua_gettop(L) + 1;
    if (!push_place(L, slot)) refuse(L, "the whole document cannot be removed");
    bool is_list = lua_isinteger(L, -1);
    if (is_list) {
        for (lua_Integer i = lua_tointeger(L, -1), length = (lua_Integer)lua_rawlen(L, parent); i <= length;
             i++) {
            lua_rawgeti(L, parent, i + 1);
            lua_rawseti(L, parent, i);
        }
    } else {
        lua_pushnil(L);
        lua_rawset(L, parent);
    }
    if (kf_shape_of(L, parent) == KF_BARE) kf_mark(L, parent, is_list ? KF_LIST : KF_OBJECT);
    lua_settop(L, parent - 1);
}

static void push_value(lua_State *L) {
    if (lua_isnil(L, VALUE)) refuse(L, "value is missing");
    kf_push_copy(L, VALUE);
}

static void move(lua_State *L) {
    kf_pointer from = check_pointer(L, FROM), path = check_pointer(L, PATH);
    size_t size = (size_t)(from.end - from.at);
    bool is_prefix = size <= (size_t)(path.end - path.at) && memcmp(from.at, path.at, size) == 0;
    if (is_prefix && path.at[size] == '/') refuse(L, "a value cannot move into itself");
    if (lua_rawequal(L, FROM, PATH)) {
        push_existing(L, FROM);
    } else {
        take(L, FROM), put(L, true);
    }
}

static bool is_named(lua_State *L, const char *name) {
    return lua_type(L, NAME) == LUA_TSTRING && strcmp(lua_tostring(L, NAME), name) == 0;
}

static void operate(lua_State *L) {
    if (is_named(L, "add")) {
        push_value(L), put(L, true);
    } else if (is_named(L, "remove")) {
        take(L, PATH);
    } else if (is_named(L, "replace")) {
        push_existing(L, PATH), push_value(L), put(L, false);
    } else if (is_named(L, "move")) {
        move(L);
    } else if (is_named(L, "copy")) {
        push_existing(L, FROM), kf_push_copy(L, -1), put(L, true);
    } else if (is_named(L, "test")) {
        push_existing(L, PATH), push_value(L);
        if (!kf_equal(L, -1, -2)) refuse(L, "the value differs");
    } else {
        refuse(L, "op must be add, remove, replace, move, copy or test");
    }
}

static int patch_apply(lua_State *L) {
    kf_refuse_options(L, 2, "patch.apply");
    static const char *const members[] = {"op", "path", "from", "value"};
    luaL_checkany(L, DOC);
    lua_settop(L, PATCH);
    lua_Integer count = lua_istable(L, PATCH) ? kf_list_length(L, PATCH) : -1;
    if (count < 0) return kf_raise(L, "Invalid", "a JSON Patch must be a list of operations");
    kf_push_copy(L, DOC);
    lua_replace(L, DOC);
    for (lua_Integer i = 1; i <= count; i++, lua_settop(L, PATCH)) {
        lua_pushinteger(L, i);
        if (lua_rawgeti(L, PATCH, i) != LUA_TTABLE)
            return kf_raise(L, "Invalid", "patch operation %I is not a table", i);
        for (size_t m = 0; m < sizeof members / sizeof *members; m++) lua_getfield(L, OPERATION, members[m]);
        operate(L);
    }
    lua_settop(L, DOC);
    return 1;
}

/* Merges the patch on top of the stack into the value below it, which is ours to change, and pops it. */
static void merge(lua_State *L, int depth) {
    int patch = lua_gettop(L), target = patch - 1;
    kf_descend(L, depth);
    kf_shape shape = kf_shape_of(L, patch);
    if (shape == KF_SCALAR || shape == KF_LIST) {
        kf_push_copy(L, patch);
        lua_replace(L, target);
    } else {
        if (kf_shape_of(L, target) != KF_OBJECT) lua_newtable(L), lua_replace(L, target);
        for (lua_pushnil(L); lua_next(L, patch); lua_pop(L, 1)) {
            lua_pushvalue(L, -2);
            if (kf_is_null(L, -2)) {
                lua_pushnil(L);
            } else {
                lua_pushvalue(L, -1);
                lua_rawget(L, target);
                lua_pushvalue(L, -3);
                merge(L, depth + 1);
            }
            lua_rawset(L, target);
        }
        if (kf_shape_of(L, target) == KF_BARE) kf_mark(L, target, KF_OBJECT);
    }
    lua_pop(L, 1);
}

static int patch_merge(lua_State *L) {
    kf_refuse_options(L, 2, "patch.merge");
    luaL_checkany(L, PATCH);
    kf_push_copy(L, DOC);
    lua_pushvalue(L, PATCH);
    merge(L, 0);
    return 1;
}

void kf_open_apply(lua_State *L) {
    static const luaL_Reg functions[] = {{"apply", patch_apply}, {"merge", patch_merge}, {0}};
    kf_set_library(L, "patch", functions);
}
