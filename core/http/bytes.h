/* Bytes that have arrived and have not been read yet. */
#ifndef KF_HTTP_BYTES_H
#define KF_HTTP_BYTES_H

#include <stdbool.h>
#include <stddef.h>

/* The unread bytes are those from `start` to `end`, and a NUL follows them. All zeros is empty. */
typedef struct kf_bytes {
    char *data;
    size_t start, end, capacity;
    size_t scanned; /* this many unread bytes are known to hold no newline */
} kf_bytes;

static inline size_t kf_bytes_unread(const kf_bytes *b) { return b->end - b->start; }

/* Adds so many bytes, for the caller to fill. Returns NULL if there is no memory. */
char *kf_bytes_extend(kf_bytes *b, size_t size);

/* Returns false if there is no memory. */
bool kf_bytes_append(kf_bytes *b, const char *data, size_t size);

/* Takes the next whole line that is not blank, or returns NULL. It ends with a NUL in place of its
 * newline, and lasts until the next append. */
const char *kf_bytes_take_line(kf_bytes *b, size_t *size);

void kf_bytes_free(kf_bytes *b);

#endif
