#include "http/bytes.h"

#include <stdlib.h>
#include <string.h>

char *kf_bytes_extend(kf_bytes *b, size_t size) {
    if (b->end + size >= b->capacity && b->start > 0) {
        memmove(b->data, b->data + b->start, kf_bytes_unread(b));
        b->end -= b->start, b->start = 0;
    }
    if (b->end + size >= b->capacity) {
        size_t capacity = 2 * b->end + size + 512;
        char *grown = realloc(b->data, capacity);
        if (!grown) return NULL;
        b->data = grown, b->capacity = capacity;
    }
    b->data[b->end += size] = '\0';
    return b->data + b->end - size;
}

bool kf_bytes_append(kf_bytes *b, const char *data, size_t size) {
    char *room = kf_bytes_extend(b, size);
    if (room) memcpy(room, data, size);
    return room != NULL;
}

const char *kf_bytes_take_line(kf_bytes *b, size_t *size) {
    while (b->scanned < kf_bytes_unread(b)) {
        char *line = b->data + b->start;
        char *newline = memchr(line + b->scanned, '\n', kf_bytes_unread(b) - b->scanned);
        if (!newline) break;
        *newline = '\0';
        *size = (size_t)(newline - line);
        b->start += *size + 1, b->scanned = 0;
        if (strspn(line, " \r") < *size) return line;
    }
    b->scanned = kf_bytes_unread(b);
    return NULL;
}

void kf_bytes_free(kf_bytes *b) {
    free(b->data);
    *b = (kf_bytes){0};
}
