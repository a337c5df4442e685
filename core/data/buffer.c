#include "data/buffer.h"

#include <lauxlib.h>

#define STORAGE_TYPE "kflua.buffer"

/* A block of the state's allocator, which can grow in place, as a userdata cannot. */
typedef struct storage {
    char *block;
    size_t size;
} storage;

static char *resize(lua_State *L, storage *s, size_t size) {
    void *state;
    lua_Alloc allocate = lua_getallocf(L, &state);
    char *block = allocate(state, s->block, s->size, size);
    if (!block && size > 0) luaL_error(L, "not enough memory");
    s->size = size;
    return s->block = block;
}

static int release(lua_State *L) {
    resize(L, lua_touserdata(L, 1), 0);
    return 0;
}

void kf_buffer_grow(kf_buffer *buffer, size_t more) {
    lua_State *L = buffer->L;
    bool is_small = buffer->data == buffer->small;
    if (is_small) {
        luaL_checkstack(L, 4, NULL);
        *(storage *)lua_newuserdatauv(L, sizeof(storage), 0) = (storage){0};
        if (luaL_getmetatable(L, STORAGE_TYPE) == LUA_TNIL) { /* it is registered only once it is whole */
            lua_pop(L, 1);
            lua_newtable(L);
            lua_pushcfunction(L, release);
            lua_setfield(L, -2, "__gc");
            lua_pushvalue(L, -1);
            lua_setfield(L, LUA_REGISTRYINDEX, STORAGE_TYPE);
        }
        lua_setmetatable(L, -2);
        lua_replace(L, buffer->slot);
    }
    buffer->data = resize(L, lua_touserdata(L, buffer->slot), 2 * buffer->capacity + more);
    buffer->capacity = 2 * buffer->capacity + more;
    if (is_small) memcpy(buffer->data, buffer->small, buffer->size);
}

void kf_buffer_release(kf_buffer *buffer) {
    if (buffer->data != buffer->small) resize(buffer->L, lua_touserdata(buffer->L, buffer->slot), 0);
    buffer->data = buffer->small, buffer->size = 0, buffer->capacity = sizeof buffer->small;
}
