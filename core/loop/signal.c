/* Sleeping, and condition variables for Lua. */
#include "data/class.h"
#include "loop/task.h"

#define SIGNAL_TYPE "kflua.signal"

kf_signal *kf_check_signal(lua_State *L, int index) { return luaL_checkudata(L, index, SIGNAL_TYPE); }

static int core_now(lua_State *L) {
    lua_pushnumber(L, kf_now());
    return 1;
}

/* ctx is whether it has waited yet: even a sleep of 0 gives the other tasks a turn. */
static int sleep_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    for (double deadline = lua_tonumber(L, 1); !ctx || kf_now() < deadline; ctx = true)
        kf_await(L, NULL, deadline, true, sleep_k);
    return 0;
}

static int core_sleep(lua_State *L) {
    lua_pushnumber(L, kf_now() + luaL_checknumber(L, 1));
    lua_replace(L, 1);
    return sleep_k(L, LUA_OK, false);
}

kf_signal *kf_push_signal(lua_State *L) {
    kf_signal *self = kf_new_object(L, sizeof *self, 0, SIGNAL_TYPE);
    kf_signal_init(self);
    return self;
}

static int core_signal(lua_State *L) {
    kf_push_signal(L);
    return 1;
}

/* ctx is the count of notifications when the wait began. */
static int wait_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    kf_signal *self = lua_touserdata(L, 1);
    double deadline = lua_tonumber(L, 2);
    while (self->notifications == ctx && kf_now() < deadline) kf_await(L, self, deadline, ctx, wait_k);
    lua_pushboolean(L, self->notifications != ctx);
    return 1;
}

static int signal_wait(lua_State *L) {
    kf_signal *self = kf_check_signal(L, 1);
    double deadline = kf_opt_deadline(L, 2);
    kf_check_cancelled(L);
    lua_settop(L, 1);
    lua_pushnumber(L, deadline);
    return wait_k(L, LUA_OK, self->notifications);
}

static int signal_notify(lua_State *L) {
    kf_notify(kf_check_signal(L, 1));
    return 0;
}

void kf_open_signal(lua_State *L) {
    static const luaL_Reg methods[] = {{"wait", signal_wait}, {"notify", signal_notify}, {0}};
    static const luaL_Reg functions[] = {
        {"now", core_now}, {"sleep", core_sleep}, {"signal", core_signal}, {0}};
    kf_new_class(L, SIGNAL_TYPE, methods, NULL);
    luaL_setfuncs(L, functions, 0);
}
