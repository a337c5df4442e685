/* One watch request, as a stream of events. It ends when the server or the network ends it. */
#include "data/class.h"
#include "data/error.h"
#include "kube/connection.h"
#include "kube/fields.h"
#include "kube/kube.h"
#include "kube/retry.h"

#define WATCH_TYPE "kflua.kube.watch"

/* A short watch is how a frozen server is noticed when nothing else is being asked of it. */
enum { WATCH_SECONDS = 60, SLACK_SECONDS = 10 };

enum { CONNECTION = 1, TRANSFER }; /* user values, which keep these two alive */

typedef struct watch {
    kf_connection *connection;
    kf_transfer *transfer;
    kf_detail detail;
} watch;

static int give_event(lua_State *L) {
    const char *type = kf_text_field(L, -1, "type");
    kf_push_field(L, -1, "object");
    if (kf_is_text(type, "ERROR")) {
        kf_push_status_error(L, (int)fmin(fmax(kf_number_field(L, -1, "code", 500), 0), 999), -1);
        return lua_error(L);
    }
    if (!type || !kf_text_subfield(L, -1, "metadata", "resourceVersion"))
        return kf_raise(L, "Invalid", "a line of a watch is no event");
    lua_pop(L, 1);
    return 1;
}

/* Half a line is dropped, as the next watch begins before it. */
static int give_end(lua_State *L, const watch *w) {
    if (w->transfer->too_large) {
        kf_transfer_push_failure(L, w->transfer);
        return lua_error(L);
    }
    if (w->transfer->code != CURLE_OK) w->connection->troubled_at = kf_now();
    return 0;
}

static int next_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    watch *w = luaL_checkudata(L, 1, WATCH_TYPE);
    const char *line;
    size_t size;
    while (!(line = kf_bytes_take_line(&w->transfer->body, &size))) {
        if (kf_transfer_is_over(w->transfer)) return give_end(L, w);
        kf_transfer_await(L, w->transfer, ctx, next_k);
    }
    kf_json_decode(L, line, size, w->detail);
    return give_event(L);
}

/* watch:next() -> an event, or nothing at the end */
static int watch_next(lua_State *L) {
    kf_check_cancelled(L);
    return next_k(L, LUA_OK, 0);
}

static int watch_close(lua_State *L) {
    watch *w = luaL_checkudata(L, 1, WATCH_TYPE);
    if (w->transfer) kf_transfer_close(w->transfer);
    return 0;
}

/* The watch and its transfer are on top of the stack. */
static int opened(lua_State *L, int status, lua_KContext ctx) {
    (void)status, (void)ctx;
    watch *w = lua_touserdata(L, -2);
    w->transfer = lua_touserdata(L, -1);
    lua_setiuservalue(L, -2, TRANSFER);
    return 1;
}

int kf_connection_watch(lua_State *L) {
    kf_connection *connection = luaL_checkudata(L, 1, KF_CONNECTION_TYPE);
    watch *w = kf_new_object(L, sizeof *w, TRANSFER, WATCH_TYPE);
    *w = (watch){.connection = connection, .detail = kf_detail_of(L, 2)};
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, CONNECTION);

    lua_pushcfunction(L, kf_connection_open);
    lua_pushvalue(L, 1);
    kf_push_request_copy(L, 2);
    lua_Integer seconds = (lua_Integer)ceil(WATCH_SECONDS * kf_jitter());
    kf_set_flag(L, "watch", true);
    kf_set_flag(L, "allowWatchBookmarks", true);
    kf_set_integer(L, "timeoutSeconds", seconds);
    lua_pop(L, 1);
    kf_set_integer(L, "stream_seconds", seconds + SLACK_SECONDS);
    kf_set_flag(L, "is_lasting", true);
    kf_set_text(L, "accept", "application/json");
    lua_callk(L, 2, 1, 0, opened);
    return opened(L, LUA_OK, 0);
}

void kf_open_watch(lua_State *L) {
    static const luaL_Reg methods[] = {{"next", watch_next}, {"close", watch_close}, {0}};
    kf_new_class(L, WATCH_TYPE, methods, watch_close);
}
