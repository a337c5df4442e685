/* Notifies a signal when a file, or something in a folder, changes. */
#include "data/class.h"
#include "local/local.h"
#include "loop/loop.h"

#include <stdlib.h>

#define WATCHER_TYPE "kflua.file_watcher"

enum { FALLBACK_MILLISECONDS = 100 };

static void on_change(uv_fs_event_t *handle, const char *name, int events, int status) {
    (void)name, (void)events, (void)status;
    kf_notify(handle->data);
}

static void on_tick(uv_timer_t *timer) { kf_notify(timer->data); }

/* fs.watch(path, signal) -> a watcher */
static int watcher_new(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    kf_signal *signal = kf_check_signal(L, 2);
    void **handle = kf_new_object(L, sizeof *handle, 1, WATCHER_TYPE);
    lua_pushvalue(L, 2);
    lua_setiuservalue(L, -2, 1);

    uv_fs_event_t *events = *handle = malloc(sizeof *events);
    if (!events) return luaL_error(L, "not enough memory");
    uv_fs_event_init(kf_uv(L), events);
    events->data = signal;
    if (uv_fs_event_start(events, on_change, path, 0) == 0) return 1;
    kf_close_and_free(events);

    /* The kernel gives each user only so many watches. */
    uv_timer_t *timer = *handle = malloc(sizeof *timer);
    if (!timer) return luaL_error(L, "not enough memory");
    uv_timer_init(kf_uv(L), timer);
    timer->data = signal;
    uv_timer_start(timer, on_tick, FALLBACK_MILLISECONDS, FALLBACK_MILLISECONDS);
    return 1;
}

static int watcher_close(lua_State *L) {
    void **handle = luaL_checkudata(L, 1, WATCHER_TYPE);
    kf_close_and_free(*handle);
    *handle = NULL;
    return 0;
}

void kf_open_file_events(lua_State *L) {
    static const luaL_Reg methods[] = {{"close", watcher_close}, {0}},
                          functions[] = {{"watch", watcher_new}, {0}};
    kf_new_class(L, WATCHER_TYPE, methods, watcher_close);
    kf_set_library(L, "fs", functions);
}
