#include "data/metrics.h"

#include "data/metric_value.h"
#include "data/text.h"

#include <lauxlib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_NAME = 128 };

/* The stack of find_metrics. The last two are nil until they have an entry. */
enum { LINE = 1, NAMES, FOUND, FORMS };

#define RULE "│" /* between the cells of Lightning's tables */

typedef struct scan {
    lua_State *L;
    const char *line;
    lua_Integer size; /* of FOUND */
} scan;

static void need_table(lua_State *L, int index) {
    if (!lua_isnil(L, index)) return;
    lua_newtable(L);
    lua_replace(L, index);
}

/* `form` is NULL for a plain report. */
static void add(scan *s, const char *name, const char *end, const kf_metric_value *value, const char *form) {
    need_table(s->L, FOUND);
    if (form) {
        need_table(s->L, FORMS);
        lua_pushstring(s->L, form);
        lua_rawseti(s->L, FORMS, s->size + 1);
    }
    lua_pushlstring(s->L, name, (size_t)(end - name));
    lua_rawseti(s->L, FOUND, ++s->size);
    kf_push_metric_value(s->L, value);
    lua_rawseti(s->L, FOUND, ++s->size);
}

static bool is_name(char c) { return kf_is_word(c) || (c & 0x80) || (c && strchr("-./@|", c)); }

static bool is_utf8(const char *text, const char *end) {
    uint32_t code;
    for (size_t size; text < end; text += size)
        if (!(size = kf_utf8_read(text, &code))) return false;
    return true;
}

/* Where the name that ends here begins. Dots that lead up to it and the edge of a bar are not part of it. */
static const char *name_start(const char *line, const char *end, const char *last_value) {
    const char *name = end;
    for (; name > line && is_name(name[-1]); name--) {
        char before = ' ';
        if (name - 1 > line) before = name[-2];
        if (name[-1] == '|' && (name - 1 == last_value || !kf_is_word(before))) break;
        if (name[-1] == '.' && before == '.') break;
    }
    return name;
}

/* Whether a name is part of an echoed flag, a path or a URL's query. */
static bool is_argument(const char *line, const char *name) {
    if (*name == '-' || *name == '/' || strncmp(name, "./", 2) == 0) return true;
    if (name - line < 2 || kf_is_blank(name[-2])) return false;
    return name[-1] == '?' || name[-1] == '&' || (name[-1] == '=' && kf_is_word(name[-2]));
}

/* The word of letters that stands by itself, one space before a name. NULL if there is none. */
static const char *word_before(const char *line, const char *name) {
    if (name == line || name[-1] != ' ') return NULL;
    const char *word = name - 1;
    while (word > line && kf_is_letter(word[-1])) word--;
    if (word == name - 1 || (word > line && (is_name(word[-1]) || word[-1] == '='))) return NULL;
    return word;
}

/* What a word such as the first of `val loss` says of a metric, in one spelling. NULL for any other word. */
static const char *qualifier_of(const char *word, size_t size) {
    static const char *const words[][2] = {
        {"train", "train"},    {"training", "train"}, {"val", "val"},         {"valid", "val"},
        {"validation", "val"}, {"eval", "eval"},      {"evaluation", "eval"}, {"test", "test"},
        {"testing", "test"},   {"dev", "dev"},        {"best", "best"},
    };
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strlen(words[i][0]) == size && strncasecmp(word, words[i][0], size) == 0) return words[i][1];
    return NULL;
}

/* Whether this slash is in tqdm's rate, such as `9.5it/s,` or `1.2s/it,`. The bar's metrics follow that. */
static bool is_rate(const char *line, const char *slash) {
    if (strncmp(slash, "/s,", 3) == 0) return true;
    if (slash - line < 2 || slash[-1] != 's' || !kf_is_digit(slash[-2])) return false;
    const char *end = slash + 1;
    while (kf_is_letter(*end)) end++;
    return *end == ',';
}

/* A bar is cut to the terminal's width, and another stream's line can land in the middle of it. */
typedef enum { NO_BAR, WHOLE_BAR, START_OF_BAR, END_OF_BAR } bar;

/* Returns the end of the value, or NULL if this equals sign reports nothing. */
static const char *add_pair(scan *s, const char *equals, const char *last_value, bar within) {
    kf_metric_value value;
    if (!kf_read_bare_value(kf_skip_blanks(equals + 1), &value)) return NULL;
    const char *end = equals;
    while (end > s->line && kf_is_blank(end[-1])) end--;
    const char *name = name_start(s->line, end, last_value);
    if (name == end || end - name > MAX_NAME || strchr("-/|", end[-1])) return NULL;
    if (is_argument(s->line, name) || !is_utf8(name, end)) return NULL;
    if (within == START_OF_BAR && *value.end != ',') return NULL;
    if (within == END_OF_BAR && name == s->line) return NULL;

    const char *word = word_before(s->line, name);
    const char *qualifier = word ? qualifier_of(word, (size_t)(name - 1 - word)) : NULL;
    if (qualifier) add(s, word, end, &value, NULL);
    add(s, name, end, &value, qualifier);
    return value.end;
}

/* Finds each name=number. */
static void find_pairs(scan *s) {
    if (!strchr(s->line, '=')) return;
    const char *last_value = NULL;
    bool is_in_brackets = false;
    bar within = s->line[strcspn(s->line, "[](")] == ']' ? END_OF_BAR : NO_BAR;
    for (const char *c = s->line; (c = strpbrk(c, "=[]/")); c++) {
        if (*c == '=') {
            last_value = add_pair(s, c, last_value, within);
        } else if (*c == '/') {
            if (within != NO_BAR || !is_in_brackets || last_value || !is_rate(s->line, c)) continue;
            within = c[strcspn(c, "[]")] == ']' ? WHOLE_BAR : START_OF_BAR;
        } else {
            is_in_brackets = *c == '[';
            within = NO_BAR;
            last_value = NULL;
        }
    }
}

/* Whether a word before `name:` makes it another metric, as in `Average loss:`. A log's level does not. */
static bool is_qualified(const char *line, const char *name) {
    static const char *const others[] = {"INFO ", "DEBUG ", "WARNING ", "nan ", "inf "};
    const char *word = word_before(line, name);
    for (size_t i = 0; word && i < sizeof others / sizeof *others; i++)
        if (strncasecmp(word, others[i], strlen(others[i])) == 0) return false;
    return word != NULL;
}

/* Whether find_pairs takes just this for a name, so that it has the name's bare numbers already. */
static bool is_pair_name(const char *line, const char *name, const char *end) {
    const char *last = name_start(line, end, NULL);
    return last == name || (word_before(line, last) == name && qualifier_of(name, (size_t)(last - 1 - name)));
}

/* Reads a row of two cells, the first of which is the name. */
static bool read_row(const char *line, const char *name, const char *after, kf_metric_value *value) {
    const size_t size = strlen(RULE);
    if (strncmp(after, RULE, size) != 0) return false;
    line = kf_skip_blanks(line);
    if (strncmp(line, RULE, size) != 0 || kf_skip_blanks(line + size) != name) return false;
    if (!kf_read_bare_value(kf_skip_blanks(after + size), value)) return false;
    const char *last = kf_skip_blanks(value->end);
    return strncmp(last, RULE, size) == 0 && !*kf_skip_blanks(last + size);
}

/* Where the value that a framework prints after a name begins. NULL if there is none, or find_pairs has it.
 * `depth` counts the braces that are open there. */
static const char *spelt_value(const char *line, const char *name, const char *end, int depth) {
    if (depth > 1) return NULL;
    if (name > line && (*end == '"' || *end == '\'') && name[-1] == *end) {
        const char *colon = kf_skip_blanks(end + 1);
        return depth == 1 && *colon == ':' ? kf_skip_blanks(colon + 1) : NULL;
    }
    const char *sign = kf_skip_blanks(end);
    if (*sign != ':' && *sign != '=') return NULL;
    if (name_start(line, name, NULL) != name || is_argument(line, name)) return NULL;
    const char *text = kf_skip_blanks(sign + 1);
    bool is_place = name > line && name[-1] == ':' && text == end + 1; /* module:function:line */
    if (*sign == ':') return is_place || is_qualified(line, name) ? NULL : text;
    const char *word = word_before(line, name);
    if (word && qualifier_of(word, (size_t)(name - 1 - word))) return NULL;
    kf_metric_value value;
    if (is_pair_name(line, name, end) && kf_read_bare_value(text, &value)) return NULL;
    return text;
}

static void find_spellings(scan *s, const char *wanted, size_t size) {
    static const kf_metric_value unknown = {.number = NAN};
    const char *counted = s->line;
    int depth = 0;
    for (const char *name = s->line; (name = strstr(name, wanted)); name += size) {
        for (; counted < name; counted++) depth += (*counted == '{') - (*counted == '}' && depth > 0);
        const char *end = name + size, *text = spelt_value(s->line, name, end, depth);
        kf_metric_value value;
        if (text ? kf_read_printed_value(text, &value)
                 : read_row(s->line, name, kf_skip_blanks(end), &value)) {
            add(s, name, end, &value, "spelt");
        } else if (text && kf_starts_like_value(text)) {
            add(s, name, end, &unknown, "unreadable");
        }
    }
}

/* Whether this is Keras's bar before its epoch is complete, which shows averages of the batches so far. */
static bool is_mid_epoch(const char *line) {
    const char *step = kf_skip_blanks(line), *slash = kf_skip_digits(step);
    if (slash == step || *slash != '/') return false;
    if (strncmp(slash, "/Unknown ", strlen("/Unknown ")) == 0) return true;
    const char *end = kf_skip_digits(slash + 1), *drawn = kf_skip_blanks(end);
    if (end == slash + 1) return false;
    if (*drawn == '[') return strstr(drawn, "] - ETA: ") != NULL;
    return strncmp(drawn, "━", strlen("━")) == 0 && strtoull(step, NULL, 10) < strtoull(slash + 1, NULL, 10);
}

/* core.find_metrics(line, [names]) -> a list of name, value, name, value..., or nil; and by a name's
 * position, the form of each report that is not plain. Only `names` are looked for in frameworks' spellings.
 */
static int find_metrics(lua_State *L) {
    scan s = {.L = L, .line = luaL_checkstring(L, LINE)};
    if (!lua_isnoneornil(L, NAMES)) luaL_checktype(L, NAMES, LUA_TTABLE);
    lua_settop(L, NAMES);
    lua_settop(L, FORMS);
    find_pairs(&s);
    bool has_spellings = lua_istable(L, NAMES) && !is_mid_epoch(s.line);
    for (lua_Integer i = 1; has_spellings && lua_rawgeti(L, NAMES, i) == LUA_TSTRING; i++) {
        const char *wanted = lua_tostring(L, -1);
        if (*wanted) find_spellings(&s, wanted, strlen(wanted));
        lua_pop(L, 1);
    }
    lua_settop(L, FORMS);
    return 2;
}

void kf_open_metrics(lua_State *L) {
    lua_pushcfunction(L, find_metrics);
    lua_setfield(L, -2, "find_metrics");
}
