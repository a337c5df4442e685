/* The state-wait machine behind kf.wait_for, with the rules of Terraform's WaitForState. */
#include "data/class.h"
#include "wait/wait.h"

#include <math.h>
#include <stdbool.h>

#define MACHINE_TYPE "kflua.wait.machine"
#define FIRST_INTERVAL 0.1
#define MAX_INTERVAL 10.0
#define MAX_POLL_INTERVAL 180.0

enum { PENDING = 1, TARGET }; /* user values */
enum { DEFAULT_MISSES = 20 };

typedef struct machine {
    lua_Integer hits, hits_needed, misses, misses_allowed;
    double interval, min_interval, poll_interval;
} machine;

/* core.state_machine(pending, target, hits_needed, misses_allowed, min_interval, poll_interval) */
static int machine_new(lua_State *L) {
    lua_Integer hits = luaL_optinteger(L, 3, 0), misses = luaL_optinteger(L, 4, 0);
    machine settings = {
        .hits_needed = hits ? hits : 1,
        .misses_allowed = misses ? misses : DEFAULT_MISSES,
        .interval = FIRST_INTERVAL,
        .min_interval = luaL_optnumber(L, 5, 0),
        .poll_interval = luaL_optnumber(L, 6, 0),
    };
    *(machine *)kf_new_object(L, sizeof settings, 2, MACHINE_TYPE) = settings;
    for (int list = PENDING; list <= TARGET; list++) {
        luaL_checktype(L, list, LUA_TTABLE);
        lua_pushvalue(L, list);
        lua_setiuservalue(L, -2, list);
    }
    return 1;
}

static bool is_empty(lua_State *L, int list) {
    lua_getiuservalue(L, 1, list);
    return lua_rawlen(L, -1) == 0;
}

static bool has_state(lua_State *L, int list) {
    lua_getiuservalue(L, 1, list);
    for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++, lua_pop(L, 1))
        if (lua_rawequal(L, -1, 3)) return true;
    return false;
}

static const char *judge(lua_State *L, machine *m) {
    if (lua_isnil(L, 2)) {
        if (is_empty(L, TARGET)) return ++m->hits == m->hits_needed ? "done" : "pending";
        return ++m->misses > m->misses_allowed ? "missing" : "pending";
    }
    m->misses = 0;
    bool is_target = has_state(L, TARGET), is_pending = has_state(L, PENDING);
    if (is_target && ++m->hits == m->hits_needed) return "done";
    if (is_pending) m->hits = 0;
    return is_target || is_pending || is_empty(L, PENDING) ? "pending" : "unexpected";
}

static double next_interval(machine *m) {
    if (m->poll_interval > 0 && m->poll_interval < MAX_POLL_INTERVAL) return m->poll_interval;
    if (m->hits == 0) m->interval *= 2;
    return m->interval = m->interval < m->min_interval ? m->min_interval : fmin(m->interval, MAX_INTERVAL);
}

/* machine:judge(object, state) -> verdict, the seconds to sleep if it is "pending", the misses in a row */
static int machine_judge(lua_State *L) {
    machine *m = luaL_checkudata(L, 1, MACHINE_TYPE);
    lua_settop(L, 3);
    lua_pushstring(L, judge(L, m));
    lua_pushnumber(L, next_interval(m));
    lua_pushinteger(L, m->misses);
    return 3;
}

void kf_open_polling(lua_State *L) {
    static const luaL_Reg methods[] = {{"judge", machine_judge}, {0}};
    kf_new_class(L, MACHINE_TYPE, methods, NULL);
    lua_pushcfunction(L, machine_new);
    lua_setfield(L, -2, "state_machine");
}
