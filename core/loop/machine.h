/* A state machine that a task runs, for work that waits more than once.
 *
 * `step` does the work of the current state and ends with one of the calls below, or returns a count of
 * results as a lua_CFunction does. Whenever the loop wakes the task, or a call has returned, `step` runs
 * again with the stack as it was. So a machine has one way in, and its states are plain functions. It stands
 * at the start of a userdata that is on the stack. */
#ifndef KF_LOOP_MACHINE_H
#define KF_LOOP_MACHINE_H

#include "loop/loop.h"

enum { KF_GOES_ON = -1 };

typedef struct kf_machine {
    int (*step)(lua_State *L, struct kf_machine *machine);
    int state;
    bool failed; /* the last kf_machine_try did, and its error is on top of the stack */
} kf_machine;

/* Use it as `return kf_machine_run(...)`. */
int kf_machine_run(lua_State *L, kf_machine *machine, int state);

static inline int kf_machine_go(kf_machine *machine, int state) {
    machine->state = state;
    return KF_GOES_ON;
}

/* kf_await, after which the machine is in the same state. */
int kf_machine_await(lua_State *L, kf_machine *machine, kf_signal *signal, double deadline);

/* Stays in its state until the time has come, and then goes to `next`. */
int kf_machine_sleep(lua_State *L, kf_machine *machine, double until, int next);

/* lua_call of a function that may wait. The state `next` finds its results on the stack. */
int kf_machine_call(lua_State *L, kf_machine *machine, int arguments, int results, int next);

/* The same, but that `next` is told of an error by `failed`. A cancellation passes through. */
int kf_machine_try(lua_State *L, kf_machine *machine, int arguments, int results, int next);

/* The continuation for any other way to wait, whose context is the machine. */
int kf_machine_resume(lua_State *L, int status, lua_KContext machine);

#endif
