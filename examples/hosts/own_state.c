/* own_state SCRIPT [ARGUMENT]...: a program that has a Lua state already, and adds kflua to it.
 * Its scripts call kf.run themselves, as they would in lua5.4. */
#include <kflua.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

static int run_script(lua_State *L) {
    char **words = lua_touserdata(L, 1);
    luaL_openlibs(L);
    if (kflua_open(L) != KFLUA_OK) return luaL_error(L, "not enough memory");
    lua_newtable(L);
    for (int i = 0; words[i]; i++) {
        lua_pushstring(L, words[i]);
        lua_rawseti(L, -2, i);
    }
    lua_setglobal(L, "arg");
    return luaL_dofile(L, words[0]) ? lua_error(L) : 0;
}

int main(int argc, char **argv) {
    if (argc < 2) return fputs("usage: own_state SCRIPT [ARGUMENT]...\n", stderr), 2;
    lua_State *L = luaL_newstate();
    if (!L) return 1;
    lua_pushcfunction(L, run_script);
    lua_pushlightuserdata(L, argv + 1);
    int failed = lua_pcall(L, 1, 0, 0) != LUA_OK;
    if (failed) fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL)); /* kflua's errors are tables */
    lua_close(L);
    return failed;
}
