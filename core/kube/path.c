/* The path and query of an API request. Whatever a name holds, it stays one segment. */
#include "data/buffer.h"
#include "data/error.h"
#include "data/number.h"
#include "data/value.h"
#include "kube/kube.h"

#include <lauxlib.h>

enum { REQUEST = 1, RESOURCE }; /* stack slots */

/* Pops a value, and adds it percent-encoded. */
static void add_escaped(lua_State *L, kf_buffer *out) {
    size_t size;
    const char *text = luaL_tolstring(L, -1, &size);
    for (const char *c = text; c < text + size; c++) {
        bool is_letter = (*c | 0x20) >= 'a' && (*c | 0x20) <= 'z';
        if (is_letter || kf_is_digit(*c) || *c == '-' || *c == '.' || *c == '_' || *c == '~') {
            kf_buffer_add_char(out, *c);
        } else {
            static const char hex[] = "0123456789ABCDEF";
            kf_buffer_add(out, (char[]){'%', hex[(unsigned char)*c >> 4], hex[*c & 15]}, 3);
        }
    }
    lua_pop(L, 2);
}

static void add_segment(lua_State *L, kf_buffer *out, int table, const char *field, const char *before) {
    if (lua_getfield(L, table, field) == LUA_TNIL) {
        lua_pop(L, 1);
        return;
    }
    const char *text = luaL_checkstring(L, -1);
    if (!*text || strcmp(text, ".") == 0 || strcmp(text, "..") == 0 || strpbrk(text, "/%"))
        kf_raise(L, "Invalid", "'%s' cannot be a %s", text, field);
    kf_buffer_add_text(out, before);
    add_escaped(L, out);
}

/* core.api_path(request) */
static int api_path(lua_State *L) {
    kf_buffer out;
    lua_settop(L, REQUEST);
    lua_getfield(L, REQUEST, "resource");
    kf_buffer_init(L, &out);
    lua_getfield(L, RESOURCE, "group");
    if (lua_rawlen(L, -1) > 0) {
        add_segment(L, &out, RESOURCE, "group", "/apis/");
    } else {
        kf_buffer_add_text(&out, "/api");
    }
    add_segment(L, &out, RESOURCE, "version", "/");
    add_segment(L, &out, REQUEST, "namespace", "/namespaces/");
    add_segment(L, &out, RESOURCE, "plural", "/");
    add_segment(L, &out, REQUEST, "name", "/");
    add_segment(L, &out, REQUEST, "subresource", "/");
    if (lua_getfield(L, REQUEST, "query") != LUA_TTABLE) return kf_buffer_push(&out);
    char separator = '?';
    for (lua_pushnil(L); lua_next(L, -2); separator = '&') {
        kf_buffer_add_char(&out, separator);
        lua_pushvalue(L, -2);
        add_escaped(L, &out);
        kf_buffer_add_char(&out, '=');
        add_escaped(L, &out);
    }
    return kf_buffer_push(&out);
}

void kf_open_path(lua_State *L) {
    lua_pushcfunction(L, api_path);
    lua_setfield(L, -2, "api_path");
}
