/* Host functions that finish later. The host and the waiting task each hold the call; the last frees it. */
#include "data/class.h"
#include "data/error.h"
#include "data/json.h"
#include "host/host.h"
#include "loop/loop.h"

#include <pthread.h>
#include <stdlib.h>

#define CALL_TYPE "kflua.call"

struct kflua_call {
    uv_async_t wakeup;
    kf_signal changed;
    pthread_mutex_t lock;
    int holders;
    bool awaited, completed, failed;
    char *text; /* the JSON, or the error */
};

/* The lock is held on entry. */
static void let_go(kflua_call *call) {
    bool is_last = --call->holders == 0;
    pthread_mutex_unlock(&call->lock);
    if (!is_last) return;
    pthread_mutex_destroy(&call->lock);
    free(call->text);
    free(call);
}

void kflua_complete(kflua_call *call, const char *json, const char *error) {
    const char *text = error ? error : json;
    pthread_mutex_lock(&call->lock);
    call->text = text ? strdup(text) : NULL;
    call->completed = true, call->failed = error || (text && !call->text);
    if (call->awaited) uv_async_send(&call->wakeup);
    let_go(call);
}

static void on_wakeup(uv_async_t *wakeup) { kf_notify(&((kflua_call *)wakeup)->changed); }

static void on_closed(uv_handle_t *wakeup) {
    kflua_call *call = (kflua_call *)wakeup;
    pthread_mutex_lock(&call->lock);
    let_go(call);
}

static int call_close(lua_State *L) {
    kflua_call **owner = lua_touserdata(L, 1), *call = *owner;
    if (!call) return 0;
    *owner = NULL;
    pthread_mutex_lock(&call->lock);
    call->awaited = false;
    pthread_mutex_unlock(&call->lock);
    uv_close((uv_handle_t *)&call->wakeup, on_closed);
    return 0;
}

static bool is_completed(kflua_call *call) {
    pthread_mutex_lock(&call->lock);
    bool completed = call->completed;
    pthread_mutex_unlock(&call->lock);
    return completed;
}

static int suspend_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    kflua_call *call = *(kflua_call **)lua_touserdata(L, -1);
    while (!is_completed(call)) kf_await(L, &call->changed, KF_FOREVER, ctx, suspend_k);
    if (call->failed) return kf_raise(L, "Failed", "%s", call->text ? call->text : "not enough memory");
    if (!call->text) return 0;
    kf_json_decode(L, call->text, strlen(call->text), KF_WHOLE);
    return 1;
}

int kflua_suspend(lua_State *L, kflua_call **out) {
    *out = NULL;
    kflua_call **owner = kf_new_object(L, sizeof(kflua_call *), 0, CALL_TYPE);
    lua_toclose(L, -1);
    kflua_call *call = calloc(1, sizeof *call);
    if (!call || uv_async_init(kf_uv(L), &call->wakeup, on_wakeup) != 0)
        return free(call), luaL_error(L, "not enough memory");
    kf_signal_init(&call->changed);
    pthread_mutex_init(&call->lock, NULL);
    call->holders = 2, call->awaited = true;
    *owner = *out = call;
    return suspend_k(L, LUA_OK, 0);
}

void kf_open_call(lua_State *L) {
    static const luaL_Reg none[] = {{0}};
    kf_new_class(L, CALL_TYPE, none, call_close);
}
