/* Text being built. Unlike a luaL_Buffer, it lets the stack above it change freely. */
#ifndef KF_DATA_BUFFER_H
#define KF_DATA_BUFFER_H

#include <lua.h>
#include <stdbool.h>
#include <string.h>

typedef struct kf_buffer {
    lua_State *L;
    int slot; /* holds the storage once it has outgrown `small`, so that an error leaks nothing */
    char *data;
    size_t size, capacity;
    char small[1024];
} kf_buffer;

/* Pushes one value. */
static inline void kf_buffer_init(lua_State *L, kf_buffer *buffer) {
    lua_pushnil(L);
    buffer->L = L, buffer->slot = lua_gettop(L);
    buffer->data = buffer->small, buffer->size = 0, buffer->capacity = sizeof buffer->small;
}

void kf_buffer_grow(kf_buffer *buffer, size_t more);

/* Returns where `more` bytes may be written. The caller adds what it writes to `size`. */
static inline char *kf_buffer_reserve(kf_buffer *buffer, size_t more) {
    if (buffer->capacity - buffer->size < more) kf_buffer_grow(buffer, more);
    return buffer->data + buffer->size;
}

static inline void kf_buffer_add(kf_buffer *buffer, const char *text, size_t size) {
    memcpy(kf_buffer_reserve(buffer, size), text, size);
    buffer->size += size;
}

static inline void kf_buffer_add_char(kf_buffer *buffer, char c) {
    *kf_buffer_reserve(buffer, 1) = c;
    buffer->size++;
}

static inline void kf_buffer_add_text(kf_buffer *buffer, const char *text) {
    kf_buffer_add(buffer, text, strlen(text));
}

static inline int kf_buffer_push(const kf_buffer *buffer) {
    lua_pushlstring(buffer->L, buffer->data, buffer->size);
    return 1;
}

/* Empties the buffer, and frees its storage now: the collector does not know how large that is. */
void kf_buffer_release(kf_buffer *buffer);

#endif
