#include "host/host.h"
#include "loop/loop.h"

#include <lauxlib.h>
#include <lualib.h>

/* Calls the first upvalue with every argument, while `thread` is the one that runs. */
static int call_running(lua_State *L, lua_State *thread) {
    kf_loop *loop = kf_loop_of(L);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_State *before = kf_loop_set_running(loop, thread);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    kf_loop_set_running(loop, before);
    return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int resume(lua_State *L) { return call_running(L, lua_tothread(L, 1)); }

static int call_wrapped(lua_State *L) { return call_running(L, lua_tothread(L, lua_upvalueindex(2))); }

static int wrap(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    lua_getupvalue(L, -1, 1); /* the coroutine */
    lua_pushcclosure(L, call_wrapped, 2);
    return 1;
}

static void replace(lua_State *L, const char *name, lua_CFunction wrapper) {
    lua_getfield(L, -1, name);
    lua_pushcclosure(L, wrapper, 1);
    lua_setfield(L, -2, name);
}

void kf_track_coroutines(lua_State *L) {
    lua_getglobal(L, LUA_COLIBNAME);
    replace(L, "resume", resume);
    replace(L, "wrap", wrap);
    lua_pop(L, 1);
}
