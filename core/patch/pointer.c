#include "data/class.h"
#include "data/error.h"
#include "data/number.h"
#include "data/options.h"
#include "data/value.h"
#include "patch/patch.h"

#include <stdlib.h>

bool kf_pointer_init(lua_State *L, int index, kf_pointer *pointer) {
    size_t size;
    if (lua_type(L, index) != LUA_TSTRING) return false;
    pointer->at = lua_tolstring(L, index, &size);
    pointer->end = pointer->at + size;
    for (const char *c = pointer->at; c < pointer->end; c++)
        if (*c == '~' && c[1] != '0' && c[1] != '1') return false;
    return size == 0 || *pointer->at == '/';
}

static const char *token_end(const kf_pointer *pointer) {
    const char *slash = memchr(pointer->at + 1, '/', (size_t)(pointer->end - pointer->at - 1));
    return slash ? slash : pointer->end;
}

static void push_name(lua_State *L, const char *c, const char *end) {
    luaL_Buffer name;
    luaL_buffinit(L, &name);
    for (; c < end; c++) luaL_addchar(&name, *c != '~' ? *c : *++c == '0' ? '~' : '/');
    luaL_pushresult(&name);
}

void kf_pointer_push_key(lua_State *L, kf_pointer *pointer) {
    const char *token = pointer->at + 1, *end = token_end(pointer);
    pointer->at = end;
    kf_shape shape = kf_shape_of(L, -1);
    size_t size = (size_t)(end - token);
    if (size == 1 && *token == '-' && shape != KF_OBJECT) {
        lua_pushinteger(L, (lua_Integer)lua_rawlen(L, -1) + 1);
    } else if (shape != KF_LIST) {
        push_name(L, token, end);
    } else if (size > 0 && size < 16 && kf_skip_digits(token) == end && (*token != '0' || size == 1)) {
        lua_pushinteger(L, strtoll(token, NULL, 10) + 1);
    } else {
        lua_pushnil(L);
    }
}

void kf_pointer_follow(lua_State *L, kf_pointer *pointer, bool to_parent) {
    while (pointer->at < pointer->end && !(to_parent && token_end(pointer) == pointer->end)) {
        if (lua_istable(L, -1)) {
            kf_pointer_push_key(L, pointer);
            lua_rawget(L, -2);
        } else {
            pointer->at = token_end(pointer);
            lua_pushnil(L);
        }
        lua_remove(L, -2);
    }
}

/* patch.get(doc, pointer) -> the value, or nil */
static int patch_get(lua_State *L) {
    kf_refuse_options(L, 2, "patch.get");
    kf_pointer pointer;
    lua_settop(L, 2);
    if (!kf_pointer_init(L, 2, &pointer))
        return kf_raise(L, "Invalid", "'%s' is not a JSON Pointer, such as /spec/items/0",
                        luaL_tolstring(L, 2, NULL));
    lua_pushvalue(L, 1);
    kf_pointer_follow(L, &pointer, false);
    return 1;
}

void kf_open_pointer(lua_State *L) {
    static const luaL_Reg functions[] = {{"get", patch_get}, {0}};
    kf_set_library(L, "patch", functions);
}
