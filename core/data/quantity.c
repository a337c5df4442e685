#include "data/error.h"
#include "data/number.h"
#include "data/options.h"
#include "data/units.h"

#include <lauxlib.h>
#include <math.h>
#include <string.h>

static const char BINARY[] = "KMGTPE";

/* "4GB", "4 gb" and "4gib" all most likely mean 4Gi. */
static int refuse(lua_State *L, const char *text, const char *suffix) {
    const char *unit = suffix ? suffix + strspn(suffix, " ") : "";
    const char *prefix = *unit ? strchr(BINARY, *unit & ~0x20) : NULL;
    if (!prefix || !*prefix || unit[1 + strspn(unit + 1, "iIbB")])
        return kf_raise(L, "Invalid", "'%s' is not a quantity, such as 2, 500m or 4Gi", text);
    const char *number = lua_pushlstring(L, text, (size_t)(suffix - text));
    return kf_raise(L, "Invalid", "'%s' is not a quantity (did you mean '%s%ci'?)", text, number, *prefix);
}

static int quantity(lua_State *L) {
    kf_refuse_options(L, 1, "quantity");
    static const char decimal[] = "num kMGTPE";
    if (lua_type(L, 1) == LUA_TNUMBER && isfinite(lua_tonumber(L, 1))) return lua_settop(L, 1), 1;
    size_t size;
    const char *text = luaL_tolstring(L, (luaL_checkany(L, 1), 1), &size);
    const char *suffix = kf_skip_decimal(text + (*text == '+' || *text == '-'));
    if (lua_type(L, 1) != LUA_TSTRING || !suffix || strlen(text) != size) return refuse(L, text, NULL);

    const char *number = lua_pushlstring(L, text, (size_t)(suffix - text)), *unit;
    double value;
    if (!*kf_skip_exponent(suffix)) {
        value = kf_strtod(text, NULL);
    } else if ((unit = strchr(BINARY, *suffix)) && strcmp(suffix + 1, "i") == 0) {
        value = ldexp(kf_strtod(number, NULL), 10 * (int)(unit - BINARY + 1));
    } else if ((unit = strchr(decimal, *suffix)) && *unit != ' ' && !suffix[1]) {
        /* By way of the text, so that 100m is exactly what 0.1 is. */
        value = kf_strtod(lua_pushfstring(L, "%se%d", number, 3 * (int)(unit - decimal - 3)), NULL);
    } else {
        return refuse(L, text, suffix);
    }
    if (isinf(value)) return kf_raise(L, "Invalid", "the quantity '%s' is too large", text);
    kf_push_number(L, value);
    return 1;
}

void kf_open_quantity(lua_State *L) {
    lua_pushcfunction(L, quantity);
    lua_setfield(L, -2, "quantity");
}
