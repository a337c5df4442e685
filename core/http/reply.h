/* The reply to a request for an upgrade, which libcurl leaves to us. It does no I/O. */
#ifndef KF_HTTP_REPLY_H
#define KF_HTTP_REPLY_H

#include "http/bytes.h"

typedef enum kf_reply_state {
    KF_REPLY_STATUS_LINE,
    KF_REPLY_HEADERS,
    KF_REPLY_BODY, /* of a refusal, as are the next two */
    KF_REPLY_CHUNK_SIZE,
    KF_REPLY_CHUNK,
    KF_REPLY_SWITCHED, /* what is left of the input belongs to the new protocol */
    KF_REPLY_REFUSED,
    KF_REPLY_BROKEN,
} kf_reply_state;

/* All zeros is a reply of which nothing has arrived. */
typedef struct kf_reply {
    kf_reply_state state;
    kf_bytes input;
    long status;
    size_t left; /* of the body or the chunk */
    bool is_sized, is_chunked;
} kf_reply;

static inline bool kf_reply_is_over(const kf_reply *r) { return r->state >= KF_REPLY_SWITCHED; }

/* Moves what it can of `input` to the lines of `headers`, and to `body`. */
void kf_reply_parse(kf_reply *r, kf_bytes *headers, kf_bytes *body);

#endif
