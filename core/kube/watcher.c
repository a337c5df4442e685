/* The list-and-watch loop that feeds a cache, from either backend.
 *
 *   LISTING -> LISTED -> OPENING -> OPENED -> WATCHING <-> HEARD
 *      ^                    ^                                |
 *      +-- a broken stream -+-- a clean end or a cut -- BACKING_OFF */
#include "data/class.h"
#include "data/error.h"
#include "kube/cache.h"
#include "kube/fields.h"
#include "kube/kube.h"
#include "kube/retry.h"
#include "loop/machine.h"

#define WATCHER_TYPE "kflua.kube.watcher"
#define FIRST_BACKOFF 0.4

enum { MAX_BACKOFF = 30 };
enum { HEALTHY_SECONDS = 1 }; /* a watch that ends sooner, with no event, counts as a failure */

enum state { LISTING, LISTED, OPENING, OPENED, WATCHING, HEARD, BACKING_OFF };

enum { CACHE = 1, BACKEND, REQUEST, TRIM, SELF, RESULT }; /* stack slots */
enum { STREAM = 1 };                                      /* the user value */

typedef struct watcher {
    kf_machine machine;
    double opened_at, backoff, due;
    bool has_progressed, must_list;
} watcher;

static int go(watcher *w, enum state state) { return kf_machine_go(&w->machine, state); }

static void close_stream(lua_State *L, int self) {
    lua_getiuservalue(L, self, STREAM);
    lua_pushnil(L);
    lua_setiuservalue(L, self, STREAM);
    lua_pop(L, 1 + luaL_callmeta(L, -1, "__close"));
}

static int watcher_close(lua_State *L) {
    close_stream(L, 1);
    return 0;
}

static int list(lua_State *L, watcher *w) {
    lua_pushcfunction(L, kf_list);
    for (int slot = BACKEND; slot <= TRIM; slot++) lua_pushvalue(L, slot);
    return kf_machine_call(L, &w->machine, 3, 2, LISTED);
}

static int take_list(lua_State *L, watcher *w) {
    lua_setfield(L, CACHE, "version");
    kf_cache_replace(L, CACHE, RESULT);
    lua_settop(L, SELF);
    return go(w, OPENING);
}

static int open_watch(lua_State *L, watcher *w) {
    w->opened_at = kf_now();
    w->has_progressed = false;
    kf_push_method(L, BACKEND, "watch");
    kf_push_request_copy(L, REQUEST);
    kf_set_text(L, "resourceVersion", kf_text_field(L, CACHE, "version"));
    kf_set_text(L, "limit", NULL);
    lua_pop(L, 1);
    return kf_machine_try(L, &w->machine, 2, 1, OPENED);
}

/* Whether a new list mends what has ended a watch. */
static bool is_broken_stream(lua_State *L, int error) {
    if (kf_is_error(L, error, "Expired") || kf_is_error(L, error, "Invalid")) return true;
    return kf_is_error(L, error, NULL) && kf_number_field(L, error, "status", 0) >= 500;
}

static int end_watch(lua_State *L, watcher *w) {
    w->must_list = w->machine.failed;
    if (w->must_list && !is_broken_stream(L, RESULT)) return lua_error(L);
    lua_settop(L, SELF);
    close_stream(L, SELF);
    double now = kf_now();
    bool was_healthy = (w->has_progressed && !w->must_list) || now - w->opened_at > HEALTHY_SECONDS;
    w->due = was_healthy ? 0 : now + w->backoff * kf_jitter();
    w->backoff = was_healthy ? 0 : fmin(fmax(2 * w->backoff, FIRST_BACKOFF), MAX_BACKOFF);
    return go(w, BACKING_OFF);
}

static int take_stream(lua_State *L, watcher *w) {
    if (w->machine.failed) return end_watch(L, w);
    lua_setiuservalue(L, SELF, STREAM);
    return go(w, WATCHING);
}

static int await_event(lua_State *L, watcher *w) {
    lua_getiuservalue(L, SELF, STREAM);
    lua_getfield(L, -1, "next");
    lua_insert(L, -2);
    return kf_machine_try(L, &w->machine, 1, 1, HEARD);
}

static int take_event(lua_State *L, watcher *w) {
    enum { OBJECT = RESULT + 1, VERSION };
    if (w->machine.failed || lua_isnil(L, RESULT)) return end_watch(L, w);
    const char *type = kf_text_field(L, RESULT, "type");
    kf_push_field(L, RESULT, "object");
    kf_push_subfield(L, OBJECT, "metadata", "resourceVersion");
    if (!kf_is_text(type, "BOOKMARK")) {
        if (lua_toboolean(L, TRIM)) {
            lua_pushvalue(L, TRIM);
            lua_pushvalue(L, OBJECT);
            lua_call(L, 1, 0);
        }
        kf_cache_apply(L, CACHE, OBJECT, kf_is_text(type, "DELETED"));
    }
    lua_getfield(L, CACHE, "version");
    if (!lua_rawequal(L, -1, VERSION)) w->has_progressed = true;
    lua_pop(L, 1);
    lua_setfield(L, CACHE, "version");
    lua_settop(L, SELF);
    return go(w, WATCHING);
}

static int step(lua_State *L, kf_machine *machine) {
    watcher *w = (watcher *)machine;
    switch ((enum state)machine->state) {
    case LISTING: return list(L, w);
    case LISTED: return take_list(L, w);
    case OPENING: return open_watch(L, w);
    case OPENED: return take_stream(L, w);
    case WATCHING: return await_event(L, w);
    case HEARD: return take_event(L, w);
    case BACKING_OFF: return kf_machine_sleep(L, machine, w->due, w->must_list ? LISTING : OPENING);
    }
    return 0;
}

/* It ends only by an error. */
static int run(lua_State *L) {
    luaL_checkstack(L, RESULT + LUA_MINSTACK, NULL);
    lua_getfield(L, CACHE, "backend");
    lua_getfield(L, CACHE, "request");
    lua_getfield(L, CACHE, "trim");
    watcher *w = kf_new_object(L, sizeof *w, STREAM, WATCHER_TYPE);
    w->machine.step = step;
    lua_toclose(L, SELF);
    return kf_machine_run(L, &w->machine, LISTING);
}

static int stopped(lua_State *L, int status, lua_KContext ctx) {
    (void)status, (void)ctx;
    kf_check_cancelled(L); /* whoever did that has seen to the cache */
    kf_cache_fail(L, CACHE, lua_gettop(L));
    return 0;
}

int kf_watcher(lua_State *L) {
    lua_pushcfunction(L, run);
    lua_pushvalue(L, CACHE);
    return stopped(L, lua_pcallk(L, 1, 0, 0, 0, stopped), 0);
}

void kf_open_watcher(lua_State *L) {
    static const luaL_Reg none[] = {{0}};
    kf_new_scoped_class(L, WATCHER_TYPE, none, watcher_close);
}
