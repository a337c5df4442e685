/* One request and its reply, read whole or as a stream. A failure is returned, as nil and an error. */
#include "data/class.h"
#include "data/error.h"
#include "data/json.h"
#include "http/bytes.h"
#include "http/http.h"

#include <stdlib.h>
#include <strings.h>

#define TRANSFER_TYPE "kflua.http.transfer"

enum {
    MAX_REPLY = 256 << 20,
    MAX_LINE = 16 << 20,
    MAX_HEADERS = 1 << 20,
    READ_AHEAD = 256 << 10, /* of a stream, before the server is made to wait */
};

enum { SESSION = 1, METHOD, URL, HEADERS, BODY, SECONDS, IS_STREAM }; /* the arguments of start */

typedef struct transfer {
    CURL *easy;
    kf_session *session; /* NULL once it has ended */
    kf_link link;
    kf_signal changed;
    struct curl_slist *request_headers, *connect_to;
    kf_bytes headers, body;
    long status;
    CURLcode code;
    int sends;
    bool is_stream, repeatable, paused, too_large;
    char problem[CURL_ERROR_SIZE];
} transfer;

static size_t on_body(char *data, size_t one, size_t size, void *self) {
    (void)one;
    transfer *t = self;
    if (t->is_stream && kf_bytes_unread(&t->body) - t->body.scanned >= READ_AHEAD)
        return t->paused = true, CURL_WRITEFUNC_PAUSE;
    t->too_large = kf_bytes_unread(&t->body) + size > (t->is_stream ? MAX_LINE : MAX_REPLY);
    if (t->too_large || !kf_bytes_append(&t->body, data, size)) return 0;
    if (t->is_stream) kf_notify(&t->changed);
    return size;
}

static size_t on_header(char *line, size_t one, size_t size, void *self) {
    (void)one;
    transfer *t = self;
    if (t->headers.end + size > MAX_HEADERS || !kf_bytes_append(&t->headers, line, size)) return 0;
    if (*line != '\r' && *line != '\n') return size;
    curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &t->status);
    if (t->status < 200) t->status = 0;
    if (t->is_stream) kf_notify(&t->changed);
    return size;
}

/* libcurl would quietly send a request again when a reused connection closes, though it may have arrived. */
static int on_send(void *self, char *remote_ip, char *local_ip, int remote_port,
                   int local_port) { /* NOLINT */
    (void)remote_ip, (void)local_ip, (void)remote_port, (void)local_port;
    transfer *t = self;
    return ++t->sends > 1 && !t->repeatable ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static void end(transfer *t, CURLcode code) {
    if (t->session) {
        curl_multi_remove_handle(t->session->multi, t->easy);
        kf_link_remove(&t->link);
        if (code == CURLE_OK && t->session->spare_count < KF_SPARE_HANDLES) {
            curl_easy_setopt(t->easy, CURLOPT_ERRORBUFFER, NULL);
            t->session->spares[t->session->spare_count++] = t->easy;
            t->easy = NULL;
        }
        t->session = NULL, t->code = code;
    }
    curl_easy_cleanup(t->easy);
    t->easy = NULL, t->paused = false;
    kf_notify(&t->changed);
}

void kf_transfer_ended(CURL *easy, CURLcode code) {
    void *t;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &t);
    end(t, code);
}

void kf_transfers_abort(kf_session *session) {
    while (!kf_link_empty(&session->transfers))
        end(KF_CONTAINER(session->transfers.next, transfer, link), CURLE_ABORTED_BY_CALLBACK);
}

static transfer *check_transfer(lua_State *L) { return luaL_checkudata(L, 1, TRANSFER_TYPE); }

static int transfer_close(lua_State *L) {
    transfer *t = check_transfer(L);
    end(t, CURLE_ABORTED_BY_CALLBACK);
    curl_slist_free_all(t->request_headers);
    curl_slist_free_all(t->connect_to);
    t->request_headers = t->connect_to = NULL;
    kf_bytes_free(&t->headers);
    kf_bytes_free(&t->body);
    return 0;
}

/* Pops a line onto a list. The line is left out of the error, as it may hold a secret. */
static void add_line(lua_State *L, struct curl_slist **list) {
    size_t size;
    const char *line = luaL_checklstring(L, -1, &size);
    if (strcspn(line, "\r\n") != size)
        kf_raise(L, "Invalid", "an HTTP header cannot hold a line break or a NUL");
    struct curl_slist *longer = curl_slist_append(*list, line);
    if (!longer) luaL_error(L, "not enough memory");
    *list = longer;
    lua_pop(L, 1);
}

/* The handle may have served before, so each option is set whether or not this request needs it. */
static void set_request(lua_State *L, transfer *t) {
    size_t size;
    const char *method = luaL_checkstring(L, METHOD), *body = luaL_optlstring(L, BODY, NULL, &size);
    for (lua_Integer i = 1; lua_rawgeti(L, HEADERS, i) != LUA_TNIL; i++) add_line(L, &t->request_headers);
    lua_pop(L, 1);
    if (body) {
        lua_pushliteral(L, "Expect:");
        add_line(L, &t->request_headers);
        curl_easy_setopt(t->easy, CURLOPT_POSTFIELDS, body);
        curl_easy_setopt(t->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    } else {
        curl_easy_setopt(t->easy, CURLOPT_POSTFIELDS, NULL);
        curl_easy_setopt(t->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)-1);
        curl_easy_setopt(t->easy, CURLOPT_HTTPGET, 1L);
    }
    lua_getiuservalue(L, SESSION, 1);
    int settings = lua_gettop(L);
    if (lua_getfield(L, settings, "connect_to") == LUA_TSTRING) add_line(L, &t->connect_to);
    bool is_compressed = (lua_getfield(L, settings, "compress"), lua_toboolean(L, -1)) && !t->is_stream;
    t->repeatable = strcmp(method, "GET") == 0;
    if (curl_easy_setopt(t->easy, CURLOPT_URL, luaL_checkstring(L, URL)) ||
        curl_easy_setopt(t->easy, CURLOPT_CUSTOMREQUEST, method) ||
        curl_easy_setopt(t->easy, CURLOPT_ACCEPT_ENCODING, is_compressed ? "gzip" : NULL))
        luaL_error(L, "not enough memory");
    curl_easy_setopt(t->easy, CURLOPT_NOBODY, (long)(strcmp(method, "HEAD") == 0));
    curl_easy_setopt(t->easy, CURLOPT_HTTPHEADER, t->request_headers);
    curl_easy_setopt(t->easy, CURLOPT_CONNECT_TO, t->connect_to);
    curl_easy_setopt(t->easy, CURLOPT_TIMEOUT_MS, (long)fmin(ceil(luaL_optnumber(L, SECONDS, 0) * 1e3), 2e9));
}

int kf_transfer_start(lua_State *L) {
    kf_session *session = luaL_checkudata(L, SESSION, KF_SESSION_TYPE);
    luaL_argcheck(L, session->multi, SESSION, "the session is closed");
    luaL_checktype(L, HEADERS, LUA_TTABLE);
    kf_check_cancelled(L);
    lua_settop(L, IS_STREAM);
    transfer *t = kf_new_object(L, sizeof *t, 2, TRANSFER_TYPE);
    kf_signal_init(&t->changed);
    t->is_stream = lua_toboolean(L, IS_STREAM);
    t->easy =
        session->spare_count ? session->spares[--session->spare_count] : curl_easy_duphandle(session->model);
    if (!t->easy) return luaL_error(L, "not enough memory");
    set_request(L, t);
    lua_settop(L, IS_STREAM + 1);
    lua_pushvalue(L, SESSION);
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, BODY); /* libcurl does not copy it */
    lua_setiuservalue(L, -2, 2);
    curl_easy_setopt(t->easy, CURLOPT_PRIVATE, t);
    curl_easy_setopt(t->easy, CURLOPT_ERRORBUFFER, t->problem);
    curl_easy_setopt(t->easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(t->easy, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(t->easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(t->easy, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(t->easy, CURLOPT_PREREQFUNCTION, on_send);
    curl_easy_setopt(t->easy, CURLOPT_PREREQDATA, t);
    if (curl_multi_add_handle(session->multi, t->easy) != CURLM_OK) return luaL_error(L, "not enough memory");
    t->session = session;
    kf_link_append(&session->transfers, &t->link);
    return 1;
}

static const char *failure_kind(CURLcode code) {
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE: return "TLS";
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL: return "Invalid";
    case CURLE_OPERATION_TIMEDOUT: return "Timeout";
    default: return "Unavailable";
    }
}

/* The error's `sent` says whether the server may have got the request. */
static int push_failure(lua_State *L, const transfer *t) {
    lua_pushnil(L);
    if (t->too_large) {
        kf_push_error(L, "Limit",
                      t->is_stream ? "a line of the reply is longer than %d MiB"
                                   : "the reply is larger than %d MiB",
                      (t->is_stream ? MAX_LINE : MAX_REPLY) >> 20);
    } else {
        kf_push_error(L, failure_kind(t->code), "%s",
                      t->code == CURLE_ABORTED_BY_CALLBACK ? "the connection was closed"
                      : *t->problem                        ? t->problem
                                                           : curl_easy_strerror(t->code));
    }
    lua_pushboolean(L, t->sends > 0);
    lua_setfield(L, -2, "sent");
    return 2;
}

static void await_more(lua_State *L, transfer *t, lua_KContext ctx, lua_KFunction k) {
    if (t->paused) {
        t->paused = false;
        CURLcode code = curl_easy_pause(t->easy, CURLPAUSE_CONT); /* it may deliver at once */
        if (code != CURLE_OK) end(t, code);
    } else {
        kf_await(L, &t->changed, KF_FOREVER, ctx, k);
    }
}

static int status_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    transfer *t = check_transfer(L);
    while (t->session && !(t->is_stream && t->status)) await_more(L, t, ctx, status_k);
    if (!t->status || (!t->is_stream && t->code != CURLE_OK)) return push_failure(L, t);
    lua_pushinteger(L, t->status);
    return 1;
}

/* transfer:status() waits for the whole reply, or for the head of a stream */
static int transfer_status(lua_State *L) { return status_k(L, LUA_OK, 0); }

static int push_end(lua_State *L, const transfer *t) { return t->code == CURLE_OK ? 0 : push_failure(L, t); }

static int read_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    transfer *t = check_transfer(L);
    while (t->session && !kf_bytes_unread(&t->body)) await_more(L, t, ctx, read_k);
    if (!kf_bytes_unread(&t->body)) return push_end(L, t);
    lua_pushlstring(L, t->body.data + t->body.start, kf_bytes_unread(&t->body));
    t->body.start = t->body.end, t->body.scanned = 0;
    return 1;
}

/* transfer:read() -> what has arrived, or nothing at the end */
static int transfer_read(lua_State *L) { return read_k(L, LUA_OK, 0); }

static int read_json_k(lua_State *L, int status, lua_KContext ctx) {
    (void)status;
    transfer *t = check_transfer(L);
    const char *line;
    size_t size;
    while (!(line = kf_bytes_take_line(&t->body, &size))) {
        if (!t->session) return push_end(L, t); /* half a line is dropped: the watch resumes */
        await_more(L, t, ctx, read_json_k);
    }
    kf_json_decode(L, line, size, (kf_detail)ctx);
    return 1;
}

/* transfer:read_json(detail) -> the value on the next line, or nothing at the end */
static int transfer_read_json(lua_State *L) {
    kf_check_cancelled(L);
    return read_json_k(L, LUA_OK, kf_check_detail(L, 2));
}

/* transfer:json(detail) -> the whole reply, decoded */
static int transfer_json(lua_State *L) {
    transfer *t = check_transfer(L);
    kf_json_decode(L, t->body.data ? t->body.data + t->body.start : "", kf_bytes_unread(&t->body),
                   kf_check_detail(L, 2));
    return 1;
}

/* transfer:headers([name]) -> the reply's header lines, or only those with that name */
static int transfer_headers(lua_State *L) {
    transfer *t = check_transfer(L);
    size_t size = 0;
    const char *name = luaL_optlstring(L, 2, NULL, &size);
    int count = 0;
    for (const char *line = t->headers.data; line && *line; line += strspn(line, "\r\n")) {
        size_t length = strcspn(line, "\r\n");
        if (!name || (strncasecmp(line, name, size) == 0 && line[size] == ':')) {
            if (count++ == 0) lua_newtable(L);
            lua_pushlstring(L, line, length);
            lua_rawseti(L, -2, count);
        }
        line += length;
    }
    return count > 0;
}

void kf_open_transfer(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"status", transfer_status},
        {"read", transfer_read},
        {"read_json", transfer_read_json},
        {"json", transfer_json},
        {"headers", transfer_headers},
        {"close", transfer_close},
        {0},
    };
    kf_new_class(L, TRANSFER_TYPE, methods, transfer_close);
}
