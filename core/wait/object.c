/* A wait for one object to have a condition, to pass a test or to be gone. It sees each state of the object
 * in turn, from the one that it has now.
 *
 *   SYNCING -> [FETCHED] -> JUDGING -> [TESTED] -> the object, or an error
 *                              ^          |
 *                              +------ WAITING */
#include "data/class.h"
#include "data/error.h"
#include "kube/cache.h"
#include "kube/fields.h"
#include "loop/machine.h"
#include "wait/wait.h"

#define WAIT_TYPE "kflua.kube.wait"

enum state {
    SYNCING, /* until the cache has its first list */
    FETCHED, /* the cache may be behind, so the server was asked */
    JUDGING, /* OBJECT is the next state */
    TESTED,  /* the caller's test has been asked about it */
    WAITING, /* for an event */
};

/* Stack slots. SEEN gets the latest state as `object`, for the caller who gives up. */
enum { BACKEND = 1, SHARES, REQUEST, OPTIONS, SEEN, SELF, SHARE, CACHE, KEY, UID, OBJECT };

enum { OWN_SHARE = 1, OWN_KEY, LISTENER, EVENTS }; /* user values */

typedef struct object_wait {
    kf_machine machine;
    kf_signal heard;
    lua_Integer first, last; /* in EVENTS, each event's type is followed by its object */
    long long floor;         /* events from before this version are stale */
    bool is_cache_new, is_gone;
} object_wait;

static int go(object_wait *w, enum state state) { return kf_machine_go(&w->machine, state); }

static int wait_close(lua_State *L) {
    enum { OWN = 1, ITS_SHARE, ITS_CACHE, ITS_KEY, ITS_LISTENER };
    lua_settop(L, OWN);
    if (lua_getiuservalue(L, OWN, OWN_SHARE) == LUA_TNIL) return 0;
    lua_getfield(L, ITS_SHARE, "cache");
    lua_getiuservalue(L, OWN, OWN_KEY);
    if (lua_getiuservalue(L, OWN, LISTENER) != LUA_TNIL)
        kf_cache_unlisten(L, ITS_CACHE, ITS_KEY, ITS_LISTENER);
    kf_share_leave(L, ITS_SHARE);
    return 0;
}

static int hear(lua_State *L) {
    object_wait *w = lua_touserdata(L, lua_upvalueindex(1));
    lua_getiuservalue(L, lua_upvalueindex(1), EVENTS);
    for (int i = 1; i <= 2; i++) {
        lua_pushvalue(L, i);
        lua_rawseti(L, -2, w->last + i);
    }
    w->last += 2;
    kf_notify(&w->heard);
    return 0;
}

static long long version_of(lua_State *L, int object) {
    return kf_version_number(kf_text_subfield(L, object, "metadata", "resourceVersion"));
}

static bool has_uid(lua_State *L, int object) {
    kf_push_subfield(L, object, "metadata", "uid");
    bool has = lua_rawequal(L, -1, UID);
    lua_pop(L, 1);
    return has;
}

static const char *push_title(lua_State *L) {
    const char *kind = kf_text_subfield(L, REQUEST, "resource", "kind");
    return lua_pushfstring(L, "%s %s", kind, kf_text_field(L, REQUEST, "name"));
}

/* OBJECT is what there is now, or nil. */
static int begin(lua_State *L, object_wait *w) {
    if (!lua_isnil(L, OBJECT)) {
        w->floor = version_of(L, OBJECT);
        return go(w, JUDGING);
    }
    if (kf_flag(L, OPTIONS, "deleted")) return 0;
    if (kf_flag(L, OPTIONS, "appear")) return go(w, WAITING);
    kf_push_error(L, "NotFound", "%s does not exist", push_title(L));
    kf_set_integer(L, "status", 404);
    return lua_error(L);
}

static bool may_be_behind(lua_State *L, const object_wait *w) {
    if (version_of(L, OBJECT) < kf_share_written(L, SHARE, kf_text_field(L, REQUEST, "name"))) return true;
    if (w->is_cache_new) return false;
    return lua_isnil(L, OBJECT) || (!lua_isnil(L, UID) && !has_uid(L, OBJECT));
}

static int await_cache(lua_State *L, object_wait *w) {
    kf_signal *changed = kf_cache_unsynced(L, CACHE);
    if (changed) return kf_machine_await(L, &w->machine, changed, KF_FOREVER);
    lua_pushvalue(L, SELF);
    lua_pushcclosure(L, hear, 1);
    kf_cache_listen(L, CACHE, KEY, lua_gettop(L));
    lua_setiuservalue(L, SELF, LISTENER);
    kf_push_subfield(L, CACHE, "objects", lua_tostring(L, KEY));
    lua_replace(L, OBJECT);
    if (!may_be_behind(L, w)) return begin(L, w);
    kf_push_method(L, BACKEND, "request");
    kf_push_get_request(L, REQUEST);
    return kf_machine_try(L, &w->machine, 2, 1, FETCHED);
}

static int take_fetched(lua_State *L, object_wait *w) {
    if (w->machine.failed) {
        if (!kf_is_error(L, -1, "NotFound")) return lua_error(L);
        lua_pushnil(L);
    }
    lua_replace(L, OBJECT);
    lua_settop(L, OBJECT);
    return begin(L, w);
}

static int await_event(lua_State *L, object_wait *w) {
    enum { QUEUE = OBJECT + 1, TYPE };
    if (w->first == w->last) return kf_machine_await(L, &w->machine, &w->heard, KF_FOREVER);
    lua_getiuservalue(L, SELF, EVENTS);
    for (int i = 0; i < 2; i++) {
        lua_rawgeti(L, QUEUE, ++w->first);
        lua_pushnil(L);
        lua_rawseti(L, QUEUE, w->first);
    }
    if (kf_is_text(lua_tostring(L, TYPE), "ERROR")) return lua_error(L);
    w->is_gone = kf_is_text(lua_tostring(L, TYPE), "DELETED");
    lua_replace(L, OBJECT);
    lua_settop(L, OBJECT);
    /* A deletion that a new list has shown comes with the last version that the cache had. */
    bool is_news = version_of(L, OBJECT) >= w->floor || (w->is_gone && has_uid(L, OBJECT));
    return go(w, is_news ? JUDGING : WAITING);
}

/* How an object has ended, if it has: after that its conditions do not change. Pushes what says why. */
static const char *push_ending(lua_State *L) {
    static const char *const endings[] = {"Failed", "Complete", "Completed", "Succeeded"};
    const char *kind = kf_text_field(L, OBJECT, "kind");
    if (kf_is_text(kind, "Pod")) {
        kf_push_field(L, OBJECT, "status");
        const char *phase = kf_text_field(L, -1, "phase");
        return kf_is_text(phase, "Failed") || kf_is_text(phase, "Succeeded") ? phase : NULL;
    }
    for (size_t i = 0; kind && strstr(kind, "Job") && i < sizeof endings / sizeof *endings; i++)
        if (kf_push_condition(L, OBJECT, endings[i], "True", false)) return endings[i];
    return NULL;
}

static int raise_with_object(lua_State *L) {
    kf_push_copy(L, OBJECT);
    lua_setfield(L, -2, "object");
    return lua_error(L);
}

static int conclude(lua_State *L, object_wait *w, bool is_reached) {
    if (is_reached) {
        kf_push_copy(L, OBJECT);
        return 1;
    }
    if (w->is_gone) {
        kf_push_error(L, "NotFound", "%s was deleted", push_title(L));
        kf_set_flag(L, "deleted", true);
        return raise_with_object(L);
    }
    const char *condition = kf_text_field(L, OPTIONS, "condition"),
               *ending = condition ? push_ending(L) : NULL;
    if (!ending) {
        lua_settop(L, OBJECT);
        return go(w, WAITING);
    }
    const char *reason = kf_text_field(L, -1, "reason"), *message = kf_text_field(L, -1, "message");
    kf_push_error(L, "Failed", "%s has %s, and will never be %s (%s%s%s)", push_title(L),
                  kf_is_text(ending, "Failed") ? "failed" : "finished", condition, reason ? reason : ending,
                  message ? ": " : "", message ? message : "");
    kf_set_text(L, "reason", reason);
    return raise_with_object(L);
}

/* A condition is given as "Ready", or as "Ready=False". */
static bool has_condition(lua_State *L, const char *condition) {
    size_t size = strcspn(condition, "=");
    const char *type = lua_pushlstring(L, condition, size);
    const char *status = condition[size] && condition[size + 1] ? condition + size + 1 : "True";
    return kf_push_condition(L, OBJECT, type, status, true);
}

static int judge(lua_State *L, object_wait *w) {
    lua_pushvalue(L, OBJECT);
    lua_setfield(L, SEEN, "object");
    if (lua_isnil(L, UID)) {
        kf_push_subfield(L, OBJECT, "metadata", "uid");
        lua_replace(L, UID);
    }
    bool is_namesake = !has_uid(L, OBJECT);
    if (is_namesake) w->is_gone = true;
    if (kf_flag(L, OPTIONS, "deleted")) return w->is_gone ? 0 : go(w, WAITING);
    if (is_namesake) return conclude(L, w, false);
    const char *condition = kf_text_field(L, OPTIONS, "condition");
    if (condition) return conclude(L, w, has_condition(L, condition));
    kf_push_field(L, OPTIONS, "test");
    kf_push_copy(L, OBJECT);
    return kf_machine_call(L, &w->machine, 1, 1, TESTED);
}

static int step(lua_State *L, kf_machine *machine) {
    object_wait *w = (object_wait *)machine;
    switch ((enum state)machine->state) {
    case SYNCING: return await_cache(L, w);
    case FETCHED: return take_fetched(L, w);
    case JUDGING: return judge(L, w);
    case TESTED: return conclude(L, w, lua_toboolean(L, -1));
    case WAITING: return await_event(L, w);
    }
    return 0;
}

/* kube.wait(backend, shares, request, options, seen) -> the object, or nothing once it is deleted */
static int wait_for_object(lua_State *L) {
    for (int slot = SHARES; slot <= SEEN; slot++) luaL_checktype(L, slot, LUA_TTABLE);
    const char *name = kf_text_field(L, REQUEST, "name"), *namespace = kf_text_field(L, REQUEST, "namespace");
    luaL_argcheck(L, name, REQUEST, "it names no object");
    lua_settop(L, SEEN);
    luaL_checkstack(L, OBJECT + LUA_MINSTACK, NULL);
    object_wait *w = kf_new_object(L, sizeof *w, EVENTS, WAIT_TYPE);
    w->machine.step = step;
    kf_signal_init(&w->heard);
    lua_newtable(L);
    lua_setiuservalue(L, SELF, EVENTS);
    lua_toclose(L, SELF);

    w->is_cache_new = kf_share_join(L, SHARES, BACKEND, REQUEST);
    lua_pushvalue(L, SHARE);
    lua_setiuservalue(L, SELF, OWN_SHARE);
    lua_pushfstring(L, "%s/%s", namespace ? namespace : "", name);
    lua_pushvalue(L, KEY);
    lua_setiuservalue(L, SELF, OWN_KEY);
    kf_push_field(L, OPTIONS, "uid");
    lua_settop(L, OBJECT);
    return kf_machine_run(L, &w->machine, SYNCING);
}

void kf_open_object_wait(lua_State *L) {
    static const luaL_Reg none[] = {{0}}, functions[] = {{"wait", wait_for_object}, {0}};
    kf_new_scoped_class(L, WAIT_TYPE, none, wait_close);
    kf_set_library(L, "kube", functions);
}
