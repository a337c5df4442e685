#include "data/regex.h"

#include "data/class.h"
#include "data/error.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define REGEX_TYPE "kflua.regex"

enum { MATCH_LIMIT = 1000000, HEAP_LIMIT_KIB = 16 << 10 };

typedef struct regex {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} regex;

static int regex_release(lua_State *L) {
    regex *r = lua_touserdata(L, 1);
    pcre2_match_context_free(r->limits);
    pcre2_match_data_free(r->match);
    pcre2_code_free(r->code);
    *r = (regex){0};
    return 0;
}

static int refuse(lua_State *L, const char *kind, int code) {
    PCRE2_UCHAR problem[256];
    pcre2_get_error_message(code, problem, sizeof problem);
    return kf_raise(L, kind, "regular expression: %s", (const char *)problem);
}

/* core.regex(pattern) -> regex, its number of groups */
static int regex_new(lua_State *L) {
    size_t size, offset;
    int problem;
    uint32_t groups;
    const char *pattern = luaL_checklstring(L, 1, &size);
    regex *r = kf_new_object(L, sizeof *r, 0, REGEX_TYPE);
    if (!(r->code = pcre2_compile((PCRE2_SPTR)pattern, size, 0, &problem, &offset, NULL)))
        return refuse(L, "Invalid", problem);
    r->match = pcre2_match_data_create_from_pattern(r->code, NULL);
    r->limits = pcre2_match_context_create(NULL);
    if (!r->match || !r->limits) return luaL_error(L, "not enough memory");
    pcre2_set_match_limit(r->limits, MATCH_LIMIT);
    pcre2_set_heap_limit(r->limits, HEAP_LIMIT_KIB);
    pcre2_pattern_info(r->code, PCRE2_INFO_CAPTURECOUNT, &groups);
    lua_pushinteger(L, groups);
    return 2;
}

/* regex:find_all(text) -> for each match, the list of its groups. Raises Limit if one takes too long. */
static int regex_find_all(lua_State *L) {
    size_t size;
    regex *r = luaL_checkudata(L, 1, REGEX_TYPE);
    const char *text = luaL_checklstring(L, 2, &size);
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(r->match);
    lua_newtable(L);
    for (size_t at = 0; at <= size; at = span[1] > span[0] && span[1] > at ? span[1] : at + 1) {
        int count = pcre2_match(r->code, (PCRE2_SPTR)text, size, at, 0, r->match, r->limits);
        if (count == PCRE2_ERROR_NOMATCH) break;
        if (count < 0) return refuse(L, "Limit", count);
        lua_newtable(L);
        for (uint32_t group = 1; group < pcre2_get_ovector_count(r->match); group++) {
            bool is_set = (int)group < count && span[2 * group] < span[2 * group + 1];
            lua_pushlstring(L, is_set ? text + span[2 * group] : "",
                            is_set ? span[2 * group + 1] - span[2 * group] : 0);
            lua_rawseti(L, -2, group);
        }
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
        if (span[0] > at) at = span[0];
    }
    return 1;
}

void kf_open_regex(lua_State *L) {
    static const luaL_Reg methods[] = {{"find_all", regex_find_all}, {0}};
    kf_new_class(L, REGEX_TYPE, methods, regex_release);
    lua_pushcfunction(L, regex_new);
    lua_setfield(L, -2, "regex");
}
