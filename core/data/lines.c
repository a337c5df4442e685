#include "data/lines.h"

#include "data/buffer.h"

#include <lauxlib.h>
#include <string.h>

enum { MAX_LINE = 64 << 10 };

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

/* What a byte or an escape sequence does to the line that it is in. */
typedef enum { SHOWS_NOTHING, SHOWS_A_BLANK, MOVES_CURSOR, ENDS_LINE } effect;

static bool is_between(char c, char low, char high) { return c >= low && c <= high; }

/* Skips what follows an ESC, as ECMA-48 has it. No sequence goes on past the end of a line. */
static const char *skip_escape(const char *c, effect *does) {
    *does = SHOWS_NOTHING;
    if (*c == '[') {
        for (c++; is_between(*c, ' ', '?');) c++;
        if (!is_between(*c, '@', '~')) return c;
        if (!strchr("mKhl", *c)) *does = MOVES_CURSOR;
        return c + 1;
    }
    if (*c && strchr("]PX^_", *c)) {
        c += strcspn(c, "\a\033\r\n");
        return c + (*c == '\a');
    }
    if (*c && strchr("8DEM", *c)) *does = MOVES_CURSOR;
    while (is_between(*c, ' ', '/')) c++;
    return c + is_between(*c, '0', '~');
}

static const char *skip_control(const char *c, effect *does) {
    if (*c == '\033') return skip_escape(c + 1, does);
    if (*c == '\n') {
        *does = ENDS_LINE;
    } else if (*c == '\r' || *c == '\b') {
        *does = MOVES_CURSOR;
    } else {
        *does = SHOWS_A_BLANK;
    }
    return c + 1;
}

/* core.split_drawn(text) -> each stretch of text that a terminal would draw in one go, without escape
 * sequences; the rest, as it came; and the positions of the stretches that no newline follows. Such a one is
 * never empty. */
static int split_drawn(lua_State *L) {
    enum { LINES = 2, REDRAWN };
    size_t size;
    const char *c = luaL_checklstring(L, 1, &size), *end = c + size, *rest = c;
    lua_settop(L, 1);
    lua_newtable(L);
    lua_newtable(L);
    kf_buffer line;
    kf_buffer_init(L, &line);
    for (lua_Integer count = 0;;) {
        const char *start = c;
        while ((unsigned char)*c >= ' ' || *c == '\t') c++;
        if (c == end) break;
        kf_buffer_add(&line, start, (size_t)(c - start));
        effect does;
        c = skip_control(c, &does);
        if (does == SHOWS_A_BLANK) kf_buffer_add_char(&line, ' ');
        if (does != MOVES_CURSOR && does != ENDS_LINE) continue;
        rest = c;
        if (does == MOVES_CURSOR && line.size == 0) continue;
        kf_buffer_push(&line);
        lua_rawseti(L, LINES, ++count);
        line.size = 0;
        if (does == ENDS_LINE) continue;
        lua_pushboolean(L, true);
        lua_rawseti(L, REDRAWN, count);
    }
    kf_buffer_release(&line);
    lua_pushvalue(L, LINES);
    lua_pushlstring(L, rest, (size_t)(end - rest));
    lua_pushvalue(L, REDRAWN);
    return 3;
}

void kf_open_lines(lua_State *L) {
    static const luaL_Reg functions[] = {{"split_lines", split_lines}, {"split_drawn", split_drawn}, {0}};
    luaL_setfuncs(L, functions, 0);
}
