/* Runs each workload of allocations.lua again and again, failing one allocation later each time: Lua's,
 * libcurl's and the core's own. It may raise an error, but must not crash, hang or leak. */
#include "kflua.h"

#include <curl/curl.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long countdown; /* to the allocation that fails, which has come once it is 0 */

static bool fails(void) { return countdown > 0 && --countdown == 0; }

/* The linker's --wrap gives these their names. NOLINTBEGIN */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__wrap_malloc(size_t size) { return fails() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return fails() ? NULL : __real_calloc(count, size); }
void *__wrap_realloc(void *block, size_t size) { return fails() ? NULL : __real_realloc(block, size); }
/* NOLINTEND */

static char *duplicate(const char *text) { return fails() ? NULL : strdup(text); }

/* After a failure Lua collects garbage and asks again, so that request must fail too. */
static void *allocate(void *failed, void *block, size_t old_size, size_t size) {
    if (size == 0) return free(block), NULL;
    if (block && size <= old_size) return __real_realloc(block, size);
    bool *is_retry = failed;
    if (*is_retry) return *is_retry = false, NULL;
    return (*is_retry = fails()) ? NULL : __real_realloc(block, size);
}

static void check(lua_State *L, int status) {
    if (status == LUA_OK) return;
    fprintf(stderr, "allocations: %s\n", luaL_tolstring(L, -1, NULL));
    exit(1);
}

/* Returns whether the workload got as far as that allocation. */
static bool run(const char *workload, long failing) {
    bool failed = false;
    lua_State *L = lua_newstate(allocate, &failed);
    luaL_openlibs(L);
    kflua_open(L);
    check(L, luaL_loadfile(L, "spec/fuzz/allocations.lua"));
    lua_pushstring(L, workload);
    check(L, lua_pcall(L, 1, 1, 0));
    countdown = failing;
    int status = lua_pcall(L, 0, 0, 0);
    bool reached = countdown == 0;
    countdown = 0, failed = false;
    if (!reached) check(L, status);
    lua_close(L);
    return reached;
}

int main(int argc, char **argv) {
    curl_global_init_mem(CURL_GLOBAL_DEFAULT, __wrap_malloc, free, __wrap_realloc, duplicate, __wrap_calloc);
    for (int i = 1; i < argc; i++) {
        long failing = 1;
        while (run(argv[i], failing)) failing++;
        printf("%s: failed each of %ld allocations\n", argv[i], failing - 1);
    }
    curl_global_cleanup();
    return 0;
}
