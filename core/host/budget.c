/* Calls a function that may use only so many instructions and so much memory. */
#include "host/host.h"

#include <lauxlib.h>
#include <stdbool.h>

enum { INSTRUCTIONS_PER_CHECK = 10000 };

typedef struct budget {
    lua_Alloc allocate;
    void *allocator_data;
    lua_Integer instructions, bytes;
    bool refused; /* the last request for more; Lua then collects garbage and asks once again */
    const char *exceeded;
} budget;

static void *allocate(void *self, void *block, size_t old_size, size_t size) {
    budget *b = self;
    lua_Integer growth = (lua_Integer)size - (lua_Integer)(block ? old_size : 0);
    if (growth > 0) {
        if (b->refused && growth > b->bytes) b->exceeded = "memory";
        if ((b->refused = growth > b->bytes)) return NULL;
    }
    block = b->allocate(b->allocator_data, block, old_size, size);
    if (block || size == 0) b->bytes -= growth;
    return block;
}

static void count(lua_State *L, lua_Debug *frame) {
    (void)frame;
    void *data;
    if (lua_getallocf(L, &data) != allocate) return;
    budget *b = data;
    if ((b->instructions -= INSTRUCTIONS_PER_CHECK) < 0 && !b->exceeded) b->exceeded = "instruction";
    if (!b->exceeded) return;
    lua_sethook(L, count, LUA_MASKCOUNT, 1); /* so that no pcall gets any further */
    lua_pushboolean(L, false);
    lua_error(L);
}

/* core.bounded(instructions, bytes, fn, ...) -> true, or false and the error, or nil and the budget passed */
static int bounded(lua_State *L) {
    budget b = {.instructions = luaL_checkinteger(L, 1), .bytes = luaL_checkinteger(L, 2)};
    luaL_checktype(L, 3, LUA_TFUNCTION);
    lua_Hook hook = lua_gethook(L);
    int mask = lua_gethookmask(L), period = lua_gethookcount(L);
    b.allocate = lua_getallocf(L, &b.allocator_data);
    lua_setallocf(L, allocate, &b);
    lua_sethook(L, count, LUA_MASKCOUNT, INSTRUCTIONS_PER_CHECK);
    int status = lua_pcall(L, lua_gettop(L) - 3, 1, 0);
    lua_sethook(L, hook, mask, period);
    lua_setallocf(L, b.allocate, b.allocator_data);
    if (b.refused) b.exceeded = "memory";
    if (b.exceeded) {
        lua_pushnil(L);
        lua_pushstring(L, b.exceeded);
    } else {
        lua_pushboolean(L, status == LUA_OK);
        lua_insert(L, -2);
    }
    return 2;
}

void kf_open_budget(lua_State *L) {
    lua_pushcfunction(L, bounded);
    lua_setfield(L, -2, "bounded");
}
