/* core.suggest: reads a study from Lua, and asks a sampler until it has a point that is new. */
#include "search/search.h"

#include <lauxlib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALGORITHM = 1, SPACE, POINTS, LOSSES, SETTINGS }; /* the arguments */
enum { SAMPLER_TRIES = 3, RANDOM_TRIES = 100, MAX_TRIALS = 1000000 };

void *kf_scratch(kf_study *s, size_t count, size_t size) {
    luaL_checkstack(s->L, LUA_MINSTACK, NULL);
    return memset(lua_newuserdatauv(s->L, count * size, 0), 0, count * size);
}

static double number_field(lua_State *L, int table, const char *name, double otherwise) {
    double value = lua_getfield(L, table, name) == LUA_TNUMBER ? lua_tonumber(L, -1) : otherwise;
    lua_pop(L, 1);
    return value;
}

static bool flag_field(lua_State *L, int table, const char *name) {
    lua_getfield(L, table, name);
    bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

static void read_space(lua_State *L, kf_study *s) {
    kf_dimension *space = kf_scratch(s, (size_t)s->d, sizeof *space);
    for (int j = 0; j < s->d; j++) {
        kf_dimension *dim = &space[j];
        lua_geti(L, SPACE, j + 1);
        dim->min = number_field(L, -1, "min", 0);
        dim->max = number_field(L, -1, "max", 0);
        dim->step = number_field(L, -1, "step", dim->max > dim->min ? 0 : 1);
        dim->levels = dim->step > 0 ? floor((dim->max - dim->min) / dim->step + 1e-9) + 1 : 0;
        dim->is_log = flag_field(L, -1, "log");
        dim->is_normal = flag_field(L, -1, "normal");
        dim->is_categorical = flag_field(L, -1, "choices");
        lua_pop(L, 1);
    }
    s->space = space;
}

static int by_loss(const void *a, const void *b, void *study) {
    int i = *(const int *)a, k = *(const int *)b;
    double x = ((kf_study *)study)->losses[i], y = ((kf_study *)study)->losses[k];
    if (!isfinite(x)) x = INFINITY;
    if (!isfinite(y)) y = INFINITY;
    return x != y ? (x > y) - (x < y) : i - k;
}

static void read_trials(lua_State *L, kf_study *s) {
    s->points = kf_scratch(s, (size_t)s->n * (size_t)s->d, sizeof *s->points);
    s->losses = kf_scratch(s, (size_t)s->n, sizeof *s->losses);
    s->ranked = kf_scratch(s, (size_t)s->n, sizeof *s->ranked);
    for (int i = 0; i < s->n; i++) {
        for (int j = 0; j < s->d; j++) {
            lua_geti(L, POINTS, (lua_Integer)i * s->d + j + 1);
            kf_point(s, i)[j] = kf_to_unit(&s->space[j], lua_tonumber(L, -1));
            lua_pop(L, 1);
        }
        s->losses[i] = lua_geti(L, LOSSES, i + 1) == LUA_TNUMBER ? lua_tonumber(L, -1) : NAN;
        lua_pop(L, 1);
        s->ranked[i] = i;
        if (isfinite(s->losses[i])) s->done++;
    }
    qsort_r(s->ranked, (size_t)s->n, sizeof *s->ranked, by_loss, s);
    kf_index_points(s);
}

static void read_settings(lua_State *L, kf_study *s) {
    lua_getfield(L, SETTINGS, "seed");
    uint64_t state = (uint64_t)lua_tointeger(L, -1);
    lua_pop(L, 1);
    s->seed = kf_random_bits(&state);
    state = s->seed + (uint64_t)s->n;
    s->random = kf_random_bits(&state);
    s->settings.startup = (int)fmin(fmax(number_field(L, SETTINGS, "startup", 10), 1), MAX_TRIALS);
    s->settings.candidates = (int)fmin(fmax(number_field(L, SETTINGS, "candidates", 24), 1), MAX_TRIALS);
    s->settings.gamma = number_field(L, SETTINGS, "gamma", 0.1);
    s->settings.prior_weight = number_field(L, SETTINGS, "prior_weight", 1);
    s->settings.sigma = number_field(L, SETTINGS, "sigma", 0.2);
    s->settings.eta = number_field(L, SETTINGS, "eta", 3);
    s->settings.resource = (int)fmin(fmax(number_field(L, SETTINGS, "resource", 1), 1), s->d) - 1;
    s->settings.max_resource = number_field(L, SETTINGS, "max_resource", s->space[s->settings.resource].max);
    s->settings.grows_population = flag_field(L, SETTINGS, "grows_population");
    s->settings.single_pass = flag_field(L, SETTINGS, "single_pass");
}

/* A sampler may keep coming back to points that are taken. Chance, and then the grid, find one that is not.
 */
static kf_proposal find_new(kf_study *s, kf_sampler *sampler, double *point) {
    for (int try = 0; try < SAMPLER_TRIES + RANDOM_TRIES; try++) {
        if (try == SAMPLER_TRIES && sampler != kf_sample_hyperband) sampler = kf_sample_random;
        int top = lua_gettop(s->L);
        kf_proposal proposal = sampler(s, point);
        lua_settop(s->L, top);
        if (proposal != KF_PROPOSED || kf_snap_is_new(s, point)) return proposal;
    }
    return isfinite(kf_cell_count(s)) ? kf_sample_grid(s, point) : KF_EXHAUSTED;
}

/* core.suggest(algorithm, space, points, losses, settings) -> a point; or nil, and "waiting" or "exhausted".
 * `points` is flat. A loss is false while its trial is pending. */
static int suggest(lua_State *L) {
    static const char *const names[] = {
        "random", "grid",      "sobol", "tpe", "multivariate-tpe", "bayesianoptimization",
        "cmaes",  "hyperband", NULL};
    static kf_sampler *const samplers[] = {
        kf_sample_random,           kf_sample_grid, kf_sample_sobol, kf_sample_tpe,
        kf_sample_multivariate_tpe, kf_sample_gp,   kf_sample_cmaes, kf_sample_hyperband};
    kf_sampler *sampler = samplers[luaL_checkoption(L, ALGORITHM, NULL, names)];
    lua_Integer d = luaL_len(L, SPACE), n = luaL_len(L, LOSSES);
    luaL_argcheck(L, d > 0 && d <= KF_MAX_DIMENSIONS, SPACE, "a space has from 1 to 256 dimensions");
    luaL_argcheck(L, n >= 0 && n <= MAX_TRIALS, LOSSES, "too many trials");
    kf_study s = {.L = L, .d = (int)d, .n = (int)n};
    read_space(L, &s);
    read_settings(L, &s);
    read_trials(L, &s);

    double point[KF_MAX_DIMENSIONS] = {0};
    kf_proposal proposal = find_new(&s, sampler, point);
    if (proposal != KF_PROPOSED) {
        luaL_pushfail(L);
        lua_pushstring(L, proposal == KF_MUST_WAIT ? "waiting" : "exhausted");
        return 2;
    }
    lua_createtable(L, s.d, 0);
    for (int j = 0; j < s.d; j++) {
        lua_pushnumber(L, kf_to_value(&s.space[j], point[j]));
        lua_rawseti(L, -2, j + 1);
    }
    return 1;
}

void kf_open_search(lua_State *L) {
    lua_pushcfunction(L, suggest);
    lua_setfield(L, -2, "suggest");
}
