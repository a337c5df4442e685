/* Reading and making the tables that objects and requests are. A null, or what is no table, has no fields. */
#ifndef KF_KUBE_FIELDS_H
#define KF_KUBE_FIELDS_H

#include "data/value.h"

#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

/* Pushes a field, with nil for null, and returns its type. */
static inline int kf_push_field(lua_State *L, int table, const char *name) {
    if (lua_istable(L, table)) {
        int type = lua_getfield(L, table, name);
        if (type != LUA_TLIGHTUSERDATA) return type;
        lua_pop(L, 1);
    }
    lua_pushnil(L);
    return LUA_TNIL;
}

static inline int kf_push_subfield(lua_State *L, int table, const char *outer, const char *name) {
    kf_push_field(L, table, outer);
    int type = kf_push_field(L, -1, name);
    lua_remove(L, -2);
    return type;
}

/* Pops a value that a table holds. Its text lasts for as long as that table does; NULL if it is no string. */
static inline const char *kf_pop_text(lua_State *L) {
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
    lua_pop(L, 1);
    return text;
}

static inline const char *kf_text_field(lua_State *L, int table, const char *name) {
    kf_push_field(L, table, name);
    return kf_pop_text(L);
}

static inline const char *kf_text_subfield(lua_State *L, int table, const char *outer, const char *name) {
    kf_push_subfield(L, table, outer, name);
    return kf_pop_text(L);
}

static inline bool kf_is_text(const char *text, const char *wanted) {
    return text && strcmp(text, wanted) == 0;
}

static inline bool kf_flag(lua_State *L, int table, const char *name) {
    kf_push_field(L, table, name);
    bool is_set = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return is_set;
}

static inline double kf_number_field(lua_State *L, int table, const char *name, double otherwise) {
    double number = kf_push_field(L, table, name) == LUA_TNUMBER ? lua_tonumber(L, -1) : otherwise;
    lua_pop(L, 1);
    return number;
}

/* These set a field of the table on top of the stack. NULL removes it. */
static inline void kf_set_text(lua_State *L, const char *name, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static inline void kf_set_flag(lua_State *L, const char *name, bool is_set) {
    lua_pushboolean(L, is_set);
    lua_setfield(L, -2, name);
}

static inline void kf_set_integer(lua_State *L, const char *name, lua_Integer value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

/* Pops a table, or nil, and copies its fields into the table that is then on top. */
static inline void kf_merge_fields(lua_State *L) {
    if (lua_istable(L, -1)) {
        for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, -5)) {
            lua_pushvalue(L, -2);
            lua_insert(L, -2);
        }
    }
    lua_pop(L, 1);
}

/* Pushes a copy of a request, and then its `query`, which is a copy too. */
static inline void kf_push_request_copy(lua_State *L, int request) {
    request = lua_absindex(L, request);
    lua_createtable(L, 0, 8);
    lua_pushvalue(L, request);
    kf_merge_fields(L);
    lua_createtable(L, 0, 4);
    kf_push_field(L, request, "query");
    kf_merge_fields(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "query");
}

/* Pushes a request that gets the object which another request names. */
static inline void kf_push_get_request(lua_State *L, int request) {
    static const char *const fields[] = {"resource", "namespace", "name"};
    request = lua_absindex(L, request);
    lua_createtable(L, 0, 4);
    kf_set_text(L, "verb", "get");
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        kf_push_field(L, request, fields[i]);
        lua_setfield(L, -2, fields[i]);
    }
}

/* Pushes a method, and then its object. */
static inline void kf_push_method(lua_State *L, int object, const char *name) {
    object = lua_absindex(L, object);
    lua_getfield(L, object, name);
    lua_pushvalue(L, object);
}

/* Pushes "namespace/name", by which a list is ordered and a cache is keyed. */
static inline const char *kf_push_key(lua_State *L, int object) {
    const char *namespace = kf_text_subfield(L, object, "metadata", "namespace");
    const char *name = kf_text_subfield(L, object, "metadata", "name");
    return lua_pushfstring(L, "%s/%s", namespace ? namespace : "", name ? name : "");
}

/* The versions of one resource rise, and are decimal numbers. 0 for anything else. */
static inline long long kf_version_number(const char *version) {
    return version ? strtoll(version, NULL, 10) : 0;
}

#endif
