#include "data/lines.h"

#include "data/number.h"

#include <lauxlib.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { MAX_LINE = 64 << 10, MAX_NAME = 128 };

/* core.split_lines(text) -> the whole lines, and the rest. A very long line is cut between characters. */
static int split_lines(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size), *end = text + size;
    lua_newtable(L);
    for (lua_Integer count = 1;; count++) {
        size = (size_t)(end - text);
        const char *newline = memchr(text, '\n', size > MAX_LINE ? MAX_LINE + 1 : size), *stop = newline;
        if (!newline && size <= MAX_LINE) break;
        if (!newline) {
            for (stop = text + MAX_LINE; stop > text + MAX_LINE - 3 && (*stop & 0xC0) == 0x80;) stop--;
        } else if (newline > text && newline[-1] == '\r') {
            stop--;
        }
        lua_pushlstring(L, text, (size_t)(stop - text));
        lua_rawseti(L, -2, count);
        text = newline ? newline + 1 : stop;
    }
    lua_pushlstring(L, text, size);
    return 2;
}

static bool is_word(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || kf_is_digit(c) || c == '_'; }

static bool is_name(char c) { return is_word(c) || (c && strchr("-./@|", c)) || (c & 0x80); }

/* Returns the end of the number that starts here, or NULL: 3s and 1.2.3 are not numbers. */
static const char *number_end(const char *text) {
    static const char *const words[] = {"nan", "infinity", "inf"};
    text += *text == '+' || *text == '-';
    const char *end = kf_skip_decimal(text);
    if (end) end = kf_skip_exponent(end);
    for (size_t i = 0; !end && i < sizeof words / sizeof *words; i++)
        if (strncasecmp(text, words[i], strlen(words[i])) == 0) end = text + strlen(words[i]);
    return !end || is_word(*end) || (*end && strchr(".-:", *end) && kf_is_digit(end[1])) ? NULL : end;
}

/* core.find_metrics(line) -> a list of name, value, name, value..., or nothing */
static int find_metrics(lua_State *L) {
    const char *line = luaL_checkstring(L, 1);
    lua_Integer count = 0;
    for (const char *equals = strchr(line, '='); equals; equals = strchr(equals + 1, '=')) {
        const char *name_end = equals, *value = equals + 1 + strspn(equals + 1, " \t");
        while (name_end > line && (name_end[-1] == ' ' || name_end[-1] == '\t')) name_end--;
        const char *name = name_end;
        while (name > line && is_name(name[-1])) name--;
        /* A name that begins with a dash is a flag in a command line that the job has echoed. */
        if (name == name_end || name_end - name > MAX_NAME || *name == '-' || !number_end(value)) continue;
        if (count == 0) lua_newtable(L);
        lua_pushlstring(L, name, (size_t)(name_end - name));
        lua_rawseti(L, -2, ++count);
        kf_push_number(L, kf_strtod(value, NULL));
        lua_rawseti(L, -2, ++count);
    }
    return count > 0;
}

void kf_open_lines(lua_State *L) {
    static const luaL_Reg functions[] = {{"split_lines", split_lines}, {"find_metrics", find_metrics}, {0}};
    luaL_setfuncs(L, functions, 0);
}
