#include "kube/log_filter.h"

#include "data/class.h"
#include "data/number.h"
#include "kube/kube.h"

enum { SHORTEST_STAMP = sizeof "2006-01-02T15:04:05Z" - 1 };

/* What a kubelet writes in place of the log of a pod that is going. */
static const char KUBELETS_EXCUSE[] = "unable to retrieve container logs";

void kf_log_filter_restart(kf_log_filter *filter) {
    filter->is_catching_up = *filter->stamp != '\0';
    filter->is_in_line = false;
    filter->skip = filter->given;
}

/* The size of the timestamp that a line begins with, without the space after it; or 0. */
static size_t stamp_size(const char *line) {
    if (kf_skip_digits(line) != line + 4 || line[4] != '-') return 0;
    size_t size = strspn(line, "0123456789T:.-") + 1;
    bool is_stamp =
        size >= SHORTEST_STAMP && size < KF_STAMP_SIZE && line[size - 1] == 'Z' && line[size] == ' ';
    return is_stamp ? size : 0;
}

/* A line with no timestamp goes with the one before. */
static void begin_line(kf_log_filter *filter, const char *line, size_t size) {
    int order = size > 0 ? strncmp(line, filter->stamp, size) : 0;
    filter->is_old_line = filter->is_catching_up && order < 0;
    if (order <= 0) return;
    memcpy(filter->stamp, line, size);
    filter->stamp[size] = '\0';
    filter->given = filter->skip = 0;
    filter->is_catching_up = false;
}

static void give(kf_log_filter *filter, const char *text, size_t size, kf_buffer *out) {
    size_t repeated = filter->skip < size ? filter->skip : size;
    filter->skip -= repeated;
    filter->given += size - repeated;
    kf_buffer_add(out, text + repeated, size - repeated);
}

size_t kf_log_filter_feed(kf_log_filter *filter, const char *text, size_t size, bool has_ended,
                          kf_buffer *out) {
    const char *at = text, *end = text + size;
    while (at < end) {
        const char *newline = memchr(at, '\n', (size_t)(end - at)), *next = newline ? newline + 1 : end;
        if (!filter->is_in_line) {
            size_t stamp = stamp_size(at);
            if (!stamp && strncmp(at, KUBELETS_EXCUSE, strlen(KUBELETS_EXCUSE)) == 0) {
                filter->is_old_line = true;
            } else if (!stamp && !newline && !has_ended && end - at <= KF_STAMP_SIZE) {
                break;
            } else {
                begin_line(filter, at, stamp);
            }
            if (stamp && !filter->keeps_stamps) at += stamp + 1;
        }
        if (!filter->is_old_line) give(filter, at, (size_t)(next - at), out);
        filter->is_in_line = !newline;
        at = next;
    }
    return (size_t)(at - text);
}

/* kube.join_log(replies, keeps_stamps) -> the log. Each reply is a list of pieces, and all but the last were
 * cut. */
static int join_log(lua_State *L) {
    enum { REPLIES = 1, KEEPS_STAMPS, OUT, PIECES, REST };
    kf_log_filter filter = {.keeps_stamps = lua_toboolean(L, KEEPS_STAMPS)};
    kf_buffer out;
    lua_settop(L, KEEPS_STAMPS);
    kf_buffer_init(L, &out);
    for (lua_Integer reply = 1, replies = luaL_len(L, REPLIES); reply <= replies; reply++) {
        kf_log_filter_restart(&filter);
        lua_geti(L, REPLIES, reply);
        lua_pushliteral(L, "");
        for (lua_Integer piece = 1, pieces = luaL_len(L, PIECES); piece <= pieces; piece++) {
            size_t size;
            lua_geti(L, PIECES, piece);
            lua_concat(L, 2);
            const char *text = lua_tolstring(L, REST, &size);
            size_t used = kf_log_filter_feed(&filter, text, size, reply == replies && piece == pieces, &out);
            lua_pushlstring(L, text + used, size - used);
            lua_replace(L, REST);
        }
        lua_settop(L, OUT);
    }
    return kf_buffer_push(&out);
}

void kf_open_log_filter(lua_State *L) {
    static const luaL_Reg functions[] = {{"join_log", join_log}, {0}};
    kf_set_library(L, "kube", functions);
}
