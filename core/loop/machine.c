#include "loop/machine.h"

static void note_outcome(lua_State *L, kf_machine *machine, int status) {
    machine->failed = status != LUA_OK && status != LUA_YIELD;
    if (machine->failed) kf_check_cancelled(L);
}

int kf_machine_run(lua_State *L, kf_machine *machine, int state) {
    int results = kf_machine_go(machine, state);
    while (results == KF_GOES_ON) results = machine->step(L, machine);
    return results;
}

int kf_machine_resume(lua_State *L, int status, lua_KContext ctx) {
    kf_machine *machine = (kf_machine *)ctx; /* NOLINT(performance-no-int-to-ptr) */
    note_outcome(L, machine, status);
    return kf_machine_run(L, machine, machine->state);
}

int kf_machine_await(lua_State *L, kf_machine *machine, kf_signal *signal, double deadline) {
    kf_await(L, signal, deadline, (lua_KContext)machine, kf_machine_resume);
    return KF_GOES_ON;
}

int kf_machine_sleep(lua_State *L, kf_machine *machine, double until, int next) {
    if (kf_now() < until) return kf_machine_await(L, machine, NULL, until);
    return kf_machine_go(machine, next);
}

int kf_machine_call(lua_State *L, kf_machine *machine, int arguments, int results, int next) {
    machine->state = next;
    lua_callk(L, arguments, results, (lua_KContext)machine, kf_machine_resume);
    return KF_GOES_ON;
}

int kf_machine_try(lua_State *L, kf_machine *machine, int arguments, int results, int next) {
    machine->state = next;
    note_outcome(L, machine, lua_pcallk(L, arguments, results, 0, (lua_KContext)machine, kf_machine_resume));
    return KF_GOES_ON;
}
