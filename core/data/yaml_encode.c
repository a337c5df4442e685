#include "data/class.h"
#include "data/error.h"
#include "data/number.h"
#include "data/options.h"
#include "data/value.h"
#include "data/yaml.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <yaml.h>

#define WRITER_TYPE "kflua.yaml.writer"

typedef struct writer {
    yaml_emitter_t emitter;
    yaml_event_t event;
    FILE *stream;
    char *text;
    size_t size;
} writer;

static int writer_release(lua_State *L) {
    writer *w = lua_touserdata(L, 1);
    yaml_emitter_delete(&w->emitter);
    if (w->stream) fclose(w->stream);
    free(w->text);
    w->stream = NULL, w->text = NULL;
    return 0;
}

/* `made` is the result of the libyaml call that filled in w->event. */
static void emit(lua_State *L, writer *w, int made) {
    if (!made) kf_raise(L, "Invalid", "YAML cannot hold text that is not valid UTF-8");
    if (!yaml_emitter_emit(&w->emitter, &w->event)) luaL_error(L, "not enough memory");
}

static void write_scalar(lua_State *L, writer *w, const char *text, size_t size, yaml_scalar_style_t style) {
    if (size > INT_MAX) kf_raise(L, "Invalid", "the text is too long for YAML");
    emit(L, w,
         yaml_scalar_event_initialize(&w->event, NULL, NULL, (yaml_char_t *)text, (int)size, 1, 1, style));
}

/* Other readers of YAML 1.1 take these for times, sexagesimals or merges. */
static bool is_ambiguous(const char *text) {
    return strcmp(text, "<<") == 0 || strcmp(text, "=") == 0 ||
           (kf_is_digit(*text) && !text[strspn(text, "0123456789-+:._TZ ")]);
}

static void write_string(lua_State *L, writer *w) {
    size_t size;
    const char *text = lua_tolstring(L, -1, &size);
    kf_yaml_push_plain(L, text, size);
    bool needs_quotes = lua_type(L, -1) != LUA_TSTRING || is_ambiguous(text);
    lua_pop(L, 1);
    write_scalar(L, w, text, size,
                 needs_quotes         ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                 : strchr(text, '\n') ? YAML_LITERAL_SCALAR_STYLE
                                      : YAML_ANY_SCALAR_STYLE);
}

static void write_value(lua_State *L, writer *w, int depth);

static void write_list(lua_State *L, writer *w, int depth) {
    lua_Integer length = kf_list_length(L, -1);
    if (length < 0) kf_raise(L, "Invalid", "YAML cannot hold a list with a hole or a named field");
    emit(L, w, yaml_sequence_start_event_initialize(&w->event, NULL, NULL, 1, YAML_ANY_SEQUENCE_STYLE));
    for (lua_Integer i = 1; i <= length; i++) {
        lua_rawgeti(L, -1, i);
        write_value(L, w, depth);
    }
    emit(L, w, yaml_sequence_end_event_initialize(&w->event));
}

static void write_object(lua_State *L, writer *w, int depth) {
    lua_Integer count = kf_push_sorted_keys(L, -1);
    if (count < 0) kf_raise(L, "Invalid", "YAML cannot hold a list with a hole, or a key that is no string");
    emit(L, w, yaml_mapping_start_event_initialize(&w->event, NULL, NULL, 1, YAML_ANY_MAPPING_STYLE));
    for (lua_Integer i = 1; i <= count; i++) {
        lua_rawgeti(L, -1, i);
        if (lua_rawget(L, -3) == LUA_TNIL) { /* it has been collected meanwhile */
            lua_pop(L, 1);
            continue;
        }
        lua_rawgeti(L, -2, i);
        write_string(L, w);
        lua_pop(L, 1);
        write_value(L, w, depth);
    }
    lua_pop(L, 1);
    emit(L, w, yaml_mapping_end_event_initialize(&w->event));
}

/* Pops the value. */
static void write_value(lua_State *L, writer *w, int depth) {
    char digits[KF_NUMBER_SIZE];
    const char *word = NULL;
    switch (lua_type(L, -1)) {
    case LUA_TSTRING: write_string(L, w); break;
    case LUA_TBOOLEAN: word = lua_toboolean(L, -1) ? "true" : "false"; break;
    case LUA_TNUMBER:
        if (!isfinite(lua_tonumber(L, -1)))
            kf_raise(L, "Invalid", "a manifest cannot hold NaN or an infinity");
        kf_format_number(L, -1, digits);
        word = digits;
        break;
    case LUA_TTABLE:
        kf_descend(L, depth);
        kf_shape_of(L, -1) == KF_LIST ? write_list(L, w, depth + 1) : write_object(L, w, depth + 1);
        break;
    default:
        if (!lua_isnil(L, -1) && !kf_is_null(L, -1))
            kf_raise(L, "Invalid", "YAML cannot hold a %s", luaL_typename(L, -1));
        word = "null";
    }
    if (word) write_scalar(L, w, word, strlen(word), YAML_PLAIN_SCALAR_STYLE);
    lua_pop(L, 1);
}

/* Keys are always sorted. The bounds of the indent are libyaml's. */
static int check_indent(lua_State *L, int index) {
    static const char *const options[] = {"indent", "sorted", NULL};
    kf_check_options(L, index, "yaml.encode", options);
    if (lua_getfield(L, index, "indent") == LUA_TNIL) return 2;
    lua_Integer indent = lua_tointeger(L, -1);
    if (indent < 2 || indent > 9) kf_raise_usage(L, "yaml.encode: indent must be from 2 to 9");
    return (int)indent;
}

/* yaml.encode(value, [{ sorted, indent }]) */
static int yaml_encode(lua_State *L) {
    kf_refuse_options(L, 2, "yaml.encode");
    int indent = lua_istable(L, 2) ? check_indent(L, 2) : 2;
    lua_settop(L, 1);
    writer *w = kf_new_object(L, sizeof *w, 0, WRITER_TYPE);
    lua_toclose(L, -1);
    if (!(w->stream = open_memstream(&w->text, &w->size)) || !yaml_emitter_initialize(&w->emitter))
        return luaL_error(L, "not enough memory");
    yaml_emitter_set_output_file(&w->emitter, w->stream);
    yaml_emitter_set_unicode(&w->emitter, 1);
    yaml_emitter_set_indent(&w->emitter, indent);
    yaml_emitter_set_width(&w->emitter, -1);
    emit(L, w, yaml_stream_start_event_initialize(&w->event, YAML_UTF8_ENCODING));
    emit(L, w, yaml_document_start_event_initialize(&w->event, NULL, NULL, NULL, 1));
    lua_pushvalue(L, 1);
    write_value(L, w, 0);
    emit(L, w, yaml_document_end_event_initialize(&w->event, 1));
    if (!yaml_emitter_flush(&w->emitter) || fflush(w->stream) != 0) return luaL_error(L, "not enough memory");
    lua_pushlstring(L, w->text, w->size);
    return 1;
}

void kf_open_yaml_encode(lua_State *L) {
    static const luaL_Reg none[] = {{0}}, functions[] = {{"encode", yaml_encode}, {0}};
    kf_new_class(L, WRITER_TYPE, none, writer_release);
    kf_set_library(L, "yaml", functions);
}
