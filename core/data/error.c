#include "data/error.h"

#include <lauxlib.h>
#include <stdarg.h>
#include <string.h>

#define ERROR_TYPE "kflua.error"
#define LAST_TRACE "kflua.trace"
#define KF_OWN_SOURCE "=[kflua]"

enum { MAX_TRACE_FRAMES = 20, MAX_FRAMES_SEARCHED = 200 };

/* Replaces the message on top of the stack with an error table. */
static void wrap_message(lua_State *L, const char *kind) {
    lua_createtable(L, 0, 2);
    lua_insert(L, -2);
    lua_setfield(L, -2, "message");
    lua_pushstring(L, kind);
    lua_setfield(L, -2, "kind");
    luaL_setmetatable(L, ERROR_TYPE);
}

#define PUSH_FORMATTED(L, format)                                                                            \
    do {                                                                                                     \
        va_list args;                                                                                        \
        luaL_checkstack(L, 4, NULL);                                                                         \
        va_start(args, format);                                                                              \
        lua_pushvfstring(L, format, args);                                                                   \
        va_end(args);                                                                                        \
    } while (0)

void kf_push_error(lua_State *L, const char *kind, const char *format, ...) {
    PUSH_FORMATTED(L, format);
    wrap_message(L, kind);
}

int kf_raise(lua_State *L, const char *kind, const char *format, ...) {
    PUSH_FORMATTED(L, format);
    wrap_message(L, kind);
    return lua_error(L);
}

bool kf_is_user_frame(const lua_Debug *frame) {
    return *frame->what != 'C' && strncmp(frame->source, KF_OWN_SOURCE, strlen(KF_OWN_SOURCE)) != 0;
}

/* Finds the first frame of the user's at or above *level, and moves *level past it. */
static bool next_user_frame(lua_State *L, int *level, lua_Debug *frame) {
    while (*level < MAX_FRAMES_SEARCHED && lua_getstack(L, (*level)++, frame)) {
        lua_getinfo(L, "Sln", frame);
        if (kf_is_user_frame(frame)) return true;
    }
    return false;
}

/* short_src would cut a long path. */
static void push_position(lua_State *L, const lua_Debug *frame) {
    const char *file = *frame->source == '@' ? frame->source + 1 : frame->short_src;
    lua_pushfstring(L, "%s:%d", file, frame->currentline);
}

/* core.caller() -> "file:line" of the innermost frame of the user's, or nothing */
static int caller(lua_State *L) {
    lua_Debug frame;
    int level = 0;
    if (!next_user_frame(L, &level, &frame)) return 0;
    push_position(L, &frame);
    return 1;
}

int kf_raise_usage(lua_State *L, const char *format, ...) {
    PUSH_FORMATTED(L, format);
    if (caller(L)) lua_pushfstring(L, "%s: %s", lua_tostring(L, -1), lua_tostring(L, -2));
    wrap_message(L, "Usage");
    return lua_error(L);
}

bool kf_is_error(lua_State *L, int index, const char *kind) {
    index = lua_absindex(L, index);
    if (!lua_istable(L, index) || !lua_getmetatable(L, index)) return false;
    luaL_getmetatable(L, ERROR_TYPE);
    bool matches = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    if (!matches || !kind) return matches;
    matches = lua_getfield(L, index, "kind") == LUA_TSTRING && strcmp(lua_tostring(L, -1), kind) == 0;
    lua_pop(L, 1);
    return matches;
}

/* core.trace(err) -> the user's frames where err was first raised, if it is the latest error of a task */
static int trace(lua_State *L) {
    if (lua_getfield(L, LUA_REGISTRYINDEX, LAST_TRACE) != LUA_TTABLE) return 0;
    lua_getfield(L, -1, "error");
    if (!lua_rawequal(L, 1, -1)) return 0;
    lua_pop(L, 1);
    return 1;
}

int kf_remember_trace(lua_State *L) {
    /* An error that passes from task to task keeps the trace of the first. */
    if (!kf_is_error(L, 1, "Cancelled") && !trace(L)) {
        lua_Debug frame;
        lua_newtable(L);
        for (int level = 0, n = 1; n <= MAX_TRACE_FRAMES && next_user_frame(L, &level, &frame); n++) {
            push_position(L, &frame);
            lua_Debug caller; /* what kflua's own code calls a function means nothing to the user */
            if (frame.name && lua_getstack(L, level, &caller) && lua_getinfo(L, "S", &caller) &&
                kf_is_user_frame(&caller)) {
                lua_pushfstring(L, " in %s", frame.name);
                lua_concat(L, 2);
            }
            lua_rawseti(L, -2, n);
        }
        lua_pushvalue(L, 1);
        lua_setfield(L, -2, "error");
        lua_setfield(L, LUA_REGISTRYINDEX, LAST_TRACE);
    }
    lua_settop(L, 1);
    return 1;
}

/* core.error(kind, message, [fields]) -> an error table */
static int error_new(lua_State *L) {
    const char *kind = luaL_checkstring(L, 1);
    luaL_checkstring(L, 2);
    lua_settop(L, 3);
    lua_pushvalue(L, 2);
    wrap_message(L, kind);
    if (!lua_istable(L, 3)) return 1;
    for (lua_pushnil(L); lua_next(L, 3);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, 4);
    }
    return 1;
}

/* core.is_error(value, [kind]) */
static int is_error(lua_State *L) {
    luaL_checkany(L, 1);
    lua_pushboolean(L, kf_is_error(L, 1, luaL_optstring(L, 2, NULL)));
    return 1;
}

/* core.misuse(message) raises */
static int misuse(lua_State *L) { return kf_raise_usage(L, "%s", luaL_checkstring(L, 1)); }

static int error_tostring(lua_State *L) {
    lua_getfield(L, 1, "message");
    luaL_tolstring(L, -1, NULL);
    return 1;
}

static int error_concat(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    luaL_tolstring(L, 2, NULL);
    lua_concat(L, 2);
    return 1;
}

void kf_open_error(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__tostring", error_tostring}, {"__concat", error_concat}, {0}};
    static const luaL_Reg functions[] = {
        {"error", error_new}, {"is_error", is_error}, {"misuse", misuse},
        {"caller", caller},   {"trace", trace},       {0},
    };
    luaL_newmetatable(L, ERROR_TYPE);
    luaL_setfuncs(L, metamethods, 0);
    lua_pop(L, 1);
    luaL_setfuncs(L, functions, 0);
}
