/* Gives libFuzzer's inputs to the target in targets.lua that FUZZ_TARGET names. Any Lua error is a crash. */
#include "http/bytes.h"
#include "kflua.h"

#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static lua_State *state;

/* The lines of Lua that have run guide libFuzzer, as the branches of C do. */
__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t lines_run[4096];

static void count_line(lua_State *L, lua_Debug *frame) {
    (void)L;
    lines_run[(size_t)frame->currentline % sizeof lines_run]++;
}

/* watch_lines(pieces) -> the lines that a watch finds, when its bytes arrive in those pieces */
static int watch_lines(lua_State *L) {
    kf_bytes bytes = {0};
    lua_newtable(L);
    for (lua_Integer i = 1; lua_rawgeti(L, 1, i) != LUA_TNIL; i++, lua_pop(L, 1)) {
        size_t size;
        const char *text = lua_tolstring(L, -1, &size);
        if (!kf_bytes_append(&bytes, text, size)) abort();
        while ((text = kf_bytes_take_line(&bytes, &size))) {
            lua_pushlstring(L, text, size);
            lua_rawseti(L, 2, luaL_len(L, 2) + 1);
        }
    }
    kf_bytes_free(&bytes);
    lua_pop(L, 1);
    return 1;
}

void fuzz_open_streams(lua_State *L);

static void check(int status) {
    if (status == LUA_OK) return;
    fprintf(stderr, "%s\n", luaL_tolstring(state, -1, NULL));
    abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    state = luaL_newstate();
    luaL_openlibs(state);
    kflua_open(state);
    fuzz_open_streams(state);
    check(luaL_loadfile(state, "spec/fuzz/targets.lua"));
    lua_pushcfunction(state, watch_lines);
    check(lua_pcall(state, 1, 1, 0));
    lua_sethook(state, count_line, LUA_MASKLINE, 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lua_pushvalue(state, -1);
    lua_pushlstring(state, (const char *)data, size);
    check(lua_pcall(state, 1, 0, 0));
    return 0;
}
