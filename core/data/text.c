#include "data/text.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

size_t kf_utf8_read(const char *text, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = *bytes;
    if (*bytes < 0x80) return 1;
    if (*bytes < 0xC0 || *bytes > 0xF4) return 0;
    size_t size = *bytes < 0xE0 ? 2 : *bytes < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[size] || *code > 0x10FFFF || is_surrogate ? 0 : size;
}

size_t kf_utf8_write(uint32_t code, char *out) {
    static const unsigned char lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6) out[i] = (char)(0x80 | (code & 0x3F));
    *out = (char)(lead[size] | code);
    return size;
}

const char *kf_push_valid_utf8(lua_State *L, const char *text, size_t *size) {
    luaL_Buffer out;
    uint32_t code;
    const char *end = text + *size, *start = text;
    luaL_buffinit(L, &out);
    while (text < end) {
        size_t length = kf_utf8_read(text, &code);
        if (length == 0) {
            luaL_addlstring(&out, start, (size_t)(text - start));
            luaL_addstring(&out, KF_REPLACEMENT);
            start = ++text;
        }
        text += length;
    }
    luaL_addlstring(&out, start, (size_t)(end - start));
    luaL_pushresult(&out);
    return lua_tolstring(L, -1, size);
}

static int valid_utf8(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    kf_push_valid_utf8(L, text, &size);
    return 1;
}

/* The size of the sequence that sets a colour or weight here, or 0. */
static size_t style_size(const char *text) {
    if (text[0] != '\033' || text[1] != '[') return 0;
    size_t size = 2 + strspn(text + 2, "0123456789;:");
    return text[size] == 'm' ? size + 1 : 0;
}

static bool is_control(uint32_t code) {
    bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code <= 0x9F) || reorders;
}

/* core.printable(text): colours are dropped, and any other control character is spelt out */
static int printable(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size), *end = text + size;
    luaL_Buffer out;
    luaL_buffinit(L, &out);
    for (; text < end; text += size) {
        uint32_t code;
        if ((size = style_size(text))) continue;
        if (!(size = kf_utf8_read(text, &code))) {
            luaL_addstring(&out, KF_REPLACEMENT);
            size = 1;
        } else if (is_control(code)) {
            char escape[16];
            snprintf(escape, sizeof escape, code < 0x100 ? "\\x%02x" : "\\u%04x", (unsigned)code);
            luaL_addstring(&out, escape);
        } else {
            luaL_addlstring(&out, text, size);
        }
    }
    luaL_pushresult(&out);
    return 1;
}

void kf_open_text(lua_State *L) {
    static const luaL_Reg functions[] = {{"valid_utf8", valid_utf8}, {"printable", printable}, {0}};
    luaL_setfuncs(L, functions, 0);
}
