/* The types of plain scalars: YAML 1.1 as Go's library reads it, without times and sexagesimals. */
#include "data/number.h"
#include "data/value.h"
#include "data/yaml.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NUMBER_SIZE = 400 };

/* Whether the text is one of the words, which stand between spaces. */
static bool is_among(const char *text, size_t size, const char *words) {
    if (memchr(text, ' ', size) || size > strlen("+.inf")) return false;
    char spaced[8] = " ";
    memcpy(spaced + 1, text, size);
    spaced[size + 1] = ' ';
    return strstr(words, spaced) != NULL;
}

static bool push_integer(lua_State *L, const char *text) {
    const char *digits = text + (*text == '+' || *text == '-');
    int base = *digits == '0' ? 8 : 10;
    if (*digits == '0' && digits[1] && strchr("xXoObB", digits[1])) {
        base = (digits[1] | 0x20) == 'x' ? 16 : (digits[1] | 0x20) == 'o' ? 8 : 2;
        digits += 2;
    }
    const char *allowed = base == 16 ? "0123456789abcdefABCDEF" : &"9876543210"[10 - base];
    if (!*digits || digits[strspn(digits, allowed)]) return false;
    errno = 0;
    unsigned long long magnitude = strtoull(digits, NULL, base);
    if (errno) return false;
    if (magnitude <= (unsigned long long)LUA_MAXINTEGER + (*text == '-')) {
        lua_pushinteger(L, (lua_Integer)(*text == '-' ? 0 - magnitude : magnitude));
    } else {
        lua_pushnumber(L, *text == '-' ? -(double)magnitude : (double)magnitude);
    }
    return true;
}

static bool push_float(lua_State *L, const char *text) {
    const char *end = kf_skip_decimal(text + (*text == '+' || *text == '-'));
    if (!end || *kf_skip_exponent(end)) return false;
    double value = kf_strtod(text, NULL);
    if (isinf(value)) return false;
    kf_push_number(L, value);
    return true;
}

static bool push_numeral(lua_State *L, const char *text, size_t size) {
    char bare[MAX_NUMBER_SIZE + 1] = "", *out = bare;
    if (size > MAX_NUMBER_SIZE || !strchr("+-.0123456789", *text)) return false;
    for (; *text; text++)
        if (*text != '_') *out++ = *text;
    return push_integer(L, bare) || push_float(L, bare);
}

void kf_yaml_push_plain(lua_State *L, const char *text, size_t size) {
    if (strlen(text) != size) {
        lua_pushlstring(L, text, size);
    } else if (size == 0 || is_among(text, size, " ~ null Null NULL ")) {
        kf_push_null(L);
    } else if (is_among(text, size, " y Y yes Yes YES on On ON true True TRUE ")) {
        lua_pushboolean(L, true);
    } else if (is_among(text, size, " n N no No NO off Off OFF false False FALSE ")) {
        lua_pushboolean(L, false);
    } else if (is_among(text, size, " .inf .Inf .INF +.inf +.Inf +.INF -.inf -.Inf -.INF .nan .NaN .NAN ")) {
        lua_pushnumber(L, NAN);
    } else if (!push_numeral(L, text, size)) {
        lua_pushstring(L, text);
    }
}
