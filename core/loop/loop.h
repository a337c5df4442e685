/* The event loop of a Lua state, and the one way to wait on it.
 *
 * Whatever can be waited for embeds a kf_signal. A libuv or libcurl callback records what happened and
 * calls kf_notify, and never touches Lua. The waiter tests its condition again each time that it wakes:
 *
 *     static int read_k(lua_State *L, int status, lua_KContext ctx) {
 *         stream *s = check_stream(L, 1);
 *         while (!s->ready) kf_await(L, &s->changed, KF_FOREVER, ctx, read_k);
 *         return push_data(L, s);
 *     }
 *
 * The loop is finalized after every userdata made later, so a __gc may still call uv_close. */
#ifndef KF_LOOP_LOOP_H
#define KF_LOOP_LOOP_H

#include <lua.h>
#include <math.h>
#include <uv.h>

#define KF_FOREVER HUGE_VAL

/* A node, or the head, of a circular list. */
typedef struct kf_link {
    struct kf_link *prev, *next;
} kf_link;

typedef struct kf_signal {
    kf_link waiters;
} kf_signal;

uv_loop_t *kf_uv(lua_State *L);

/* Seconds on a monotonic clock, which stands still while the machine is suspended. */
double kf_now(void);

void kf_signal_init(kf_signal *signal);

/* Wakes every waiter. It neither allocates nor runs Lua. Call it before freeing a signal, too. */
void kf_notify(kf_signal *signal);

/* Waits until the signal (which may be NULL) is notified or kf_now() reaches the deadline.
 * Like lua_callk, it either returns or carries on in k, with the stack as it was: a task's own coroutine
 * yields, and any other caller runs the scheduler meanwhile.
 * Raises Cancelled if the task is cancelled, and Deadlock if nothing could ever wake it. */
void kf_await(lua_State *L, kf_signal *signal, double deadline, lua_KContext ctx, lua_KFunction k);

/* Raises if the current task is cancelled: for a wait point that may find its result without waiting. */
void kf_check_cancelled(lua_State *L);

/* Like lua_call, but in a new task that has no parent; pushes that task. Its owner ends it with kf_cancel.
 * A daemon handles its own errors: one that escapes is a bug, and is raised to whoever runs the loop. */
void kf_spawn_daemon(lua_State *L, int argument_count);

/* Cancels the task at index, and its descendants. Does nothing if it has finished. */
void kf_cancel(lua_State *L, int index);

void kf_open_loop(lua_State *L);

#endif
