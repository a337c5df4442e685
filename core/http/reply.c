#include "http/reply.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_HEAD = 1 << 20, MAX_BODY = 1 << 20 };

static bool starts_with(const char *line, const char *prefix) {
    return strncasecmp(line, prefix, strlen(prefix)) == 0;
}

static kf_reply_state after_status_line(kf_reply *r, const char *line) {
    const char *space = strchr(line, ' ');
    if (!starts_with(line, "HTTP/1.") || !space) return KF_REPLY_BROKEN;
    r->status = strtol(space, NULL, 10);
    if (r->status < 100 || r->status > 599) return KF_REPLY_BROKEN;
    return KF_REPLY_HEADERS;
}

static kf_reply_state after_head(const kf_reply *r) {
    if (r->status == 101) return KF_REPLY_SWITCHED;
    if (r->status < 200) return KF_REPLY_STATUS_LINE;
    if (r->is_chunked) return KF_REPLY_CHUNK_SIZE;
    if (r->is_sized && r->left == 0) return KF_REPLY_REFUSED;
    return KF_REPLY_BODY;
}

static kf_reply_state after_header(kf_reply *r, const char *line) {
    if (!*line) return after_head(r);
    if (starts_with(line, "Transfer-Encoding:")) r->is_chunked = true;
    if (starts_with(line, "Content-Length:")) {
        r->is_sized = true;
        r->left = strtoul(strchr(line, ':') + 1, NULL, 10);
    }
    return KF_REPLY_HEADERS;
}

static kf_reply_state after_chunk_size(kf_reply *r, const char *line) {
    if (!*line) return KF_REPLY_CHUNK_SIZE; /* the line break that follows a chunk */
    r->left = strtoul(line, NULL, 16);
    return r->left > 0 ? KF_REPLY_CHUNK : KF_REPLY_REFUSED;
}

/* Each of these two returns false if it needs more input. */
static bool take_line(kf_reply *r, kf_bytes *headers) {
    char *line = r->input.data + r->input.start, *end = memchr(line, '\n', kf_bytes_unread(&r->input));
    size_t size = end ? (size_t)(end + 1 - line) : kf_bytes_unread(&r->input);
    if (headers->end + size > MAX_HEAD || memchr(line, '\0', size)) r->state = KF_REPLY_BROKEN;
    if (!end || r->state == KF_REPLY_BROKEN) return false;
    if (r->state != KF_REPLY_CHUNK_SIZE && !kf_bytes_append(headers, line, size)) r->state = KF_REPLY_BROKEN;
    r->input.start += size;
    line[strcspn(line, "\r\n")] = '\0';
    switch (r->state) {
    case KF_REPLY_STATUS_LINE: r->state = after_status_line(r, line); break;
    case KF_REPLY_HEADERS: r->state = after_header(r, line); break;
    case KF_REPLY_CHUNK_SIZE: r->state = after_chunk_size(r, line); break;
    default: break;
    }
    return true;
}

static bool take_body(kf_reply *r, kf_bytes *body) {
    bool is_counted = r->is_sized || r->is_chunked;
    size_t size = kf_bytes_unread(&r->input);
    if (is_counted && size > r->left) size = r->left;
    if (!kf_bytes_append(body, r->input.data + r->input.start, size)) {
        r->state = KF_REPLY_BROKEN;
        return false;
    }
    r->input.start += size;
    if (is_counted) r->left -= size;
    if (is_counted && r->left == 0) r->state = r->is_chunked ? KF_REPLY_CHUNK_SIZE : KF_REPLY_REFUSED;
    if (body->end > MAX_BODY) r->state = KF_REPLY_REFUSED; /* that is enough to say why */
    return true;
}

void kf_reply_parse(kf_reply *r, kf_bytes *headers, kf_bytes *body) {
    bool goes_on = true;
    while (goes_on && !kf_reply_is_over(r) && kf_bytes_unread(&r->input) > 0) {
        bool is_in_body = r->state == KF_REPLY_BODY || r->state == KF_REPLY_CHUNK;
        goes_on = is_in_body ? take_body(r, body) : take_line(r, headers);
    }
}
