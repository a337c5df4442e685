#include "data/class.h"
#include "data/digest.h"
#include "data/error.h"
#include "data/number.h"
#include "data/options.h"
#include "data/text.h"
#include "data/value.h"
#include "data/yaml.h"

#include <math.h>
#include <yaml.h>

#define READER_TYPE "kflua.yaml.reader"

enum { MAX_ALIAS_NODES = 1000000, MAX_ALIAS_BYTES = 64 << 20 };

/* Stack slots. LINES, if it is a table, gets for each table read the line of each of its keys. */
enum { TEXT = 1, LINES, READER, ANCHORS, DOCUMENTS };

typedef struct cost {
    lua_Integer nodes, bytes;
} cost;

typedef struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    cost total, aliased; /* of the values made so far, and of those that aliases made */
} reader;

static int reader_release(lua_State *L) {
    reader *r = lua_touserdata(L, 1);
    yaml_event_delete(&r->event);
    yaml_parser_delete(&r->parser);
    return 0;
}

static void refuse_at(lua_State *L, size_t line, const char *problem) {
    kf_push_error(L, "Invalid", "invalid YAML at line %I: %s", (lua_Integer)line + 1, problem);
    lua_pushinteger(L, (lua_Integer)line + 1);
    lua_setfield(L, -2, "line");
    lua_error(L);
}

static void refuse(lua_State *L, const reader *r, const char *problem) {
    refuse_at(L, r->event.start_mark.line, problem);
}

static void refuse_syntax(lua_State *L, const yaml_parser_t *parser) {
    if (parser->error == YAML_MEMORY_ERROR) luaL_error(L, "not enough memory");
    size_t line = parser->problem_mark.line;
    const char *text = lua_tostring(L, TEXT), *problem = parser->problem;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < parser->problem_offset; i++) line += text[i] == '\n';
        if (parser->problem_value == 0) problem = "a NUL byte (UTF-16 needs a byte order mark)";
    } else if (parser->context) {
        problem = lua_pushfstring(L, "%s %s%s", problem, parser->context,
                                  *parser->buffer.pointer == '\t' ? " (a tab cannot indent)" : "");
        if (parser->context_mark.line != line)
            problem =
                lua_pushfstring(L, "%s from line %I", problem, (lua_Integer)parser->context_mark.line + 1);
    }
    refuse_at(L, line, problem);
}

static yaml_event_type_t next_event(lua_State *L, reader *r) {
    yaml_event_delete(&r->event);
    if (!yaml_parser_parse(&r->parser, &r->event)) refuse_syntax(L, &r->parser);
    return r->event.type;
}

static bool has_tag(const reader *r, const char *tag) {
    return r->event.data.scalar.tag && strcmp((const char *)r->event.data.scalar.tag, tag) == 0;
}

static bool is_plain(const reader *r) {
    return r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE && !r->event.data.scalar.tag;
}

static void read_scalar(lua_State *L, reader *r) {
    const char *text = (const char *)r->event.data.scalar.value;
    size_t size = r->event.data.scalar.length;
    r->total.bytes += (lua_Integer)size;
    int tagged = has_tag(r, YAML_INT_TAG) || has_tag(r, YAML_FLOAT_TAG) ? LUA_TNUMBER
                 : has_tag(r, YAML_BOOL_TAG)                            ? LUA_TBOOLEAN
                 : has_tag(r, YAML_NULL_TAG)                            ? LUA_TLIGHTUSERDATA
                                                                        : LUA_TNONE;
    if (is_plain(r) || tagged != LUA_TNONE) {
        kf_yaml_push_plain(L, text, size);
        if (tagged != LUA_TNONE && lua_type(L, -1) != tagged) refuse(L, r, "the value does not fit its tag");
        if (lua_type(L, -1) == LUA_TNUMBER && isnan(lua_tonumber(L, -1)))
            refuse(L, r, "JSON has neither .inf nor .nan");
    } else if (!has_tag(r, "tag:yaml.org,2002:binary")) {
        lua_pushlstring(L, text, size);
    } else if (!kf_push_base64_decoded(L, text, size)) {
        refuse(L, r, "!!binary needs base64");
    }
}

/* An anchor is { value, nodes, bytes }, or false while its own node is being read. */
static void read_alias(lua_State *L, reader *r) {
    const char *name = (const char *)r->event.data.alias.anchor;
    int type = lua_getfield(L, ANCHORS, name);
    if (type != LUA_TTABLE)
        refuse(L, r,
               lua_pushfstring(L, type == LUA_TNIL ? "unknown anchor '%s'" : "anchor '%s' contains itself",
                               name));
    for (int i = 1; i <= 3; i++) lua_rawgeti(L, -i, i);
    cost size = {lua_tointeger(L, -2), lua_tointeger(L, -1)};
    r->total.nodes += size.nodes, r->total.bytes += size.bytes;
    r->aliased.nodes += size.nodes, r->aliased.bytes += size.bytes;
    if (r->aliased.nodes > MAX_ALIAS_NODES || r->aliased.bytes > MAX_ALIAS_BYTES)
        refuse(L, r,
               lua_pushfstring(L, "aliases expand to more than %d values or %d MiB", MAX_ALIAS_NODES,
                               MAX_ALIAS_BYTES >> 20));
    kf_push_copy(L, -3);
    lua_replace(L, -5);
    lua_pop(L, 3);
}

/* Notes the line of the key on top of the stack, in the table at index. */
static void note_line(lua_State *L, int table, size_t line) {
    if (!lua_istable(L, LINES)) return;
    lua_pushvalue(L, table);
    if (lua_rawget(L, LINES) == LUA_TNIL) {
        lua_newtable(L);
        lua_replace(L, -2);
        lua_pushvalue(L, table);
        lua_pushvalue(L, -2);
        lua_rawset(L, LINES);
    }
    lua_pushvalue(L, -2);
    lua_pushinteger(L, (lua_Integer)line + 1);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static void read_node(lua_State *L, reader *r, int depth);

/* Reads the node that has begun, and appends it to the list at index unless it is an empty document. */
static void read_element(lua_State *L, reader *r, int list, int depth) {
    size_t line = r->event.start_mark.line;
    read_node(L, r, depth);
    if (list != DOCUMENTS || !kf_is_null(L, -1)) {
        lua_pushinteger(L, (lua_Integer)lua_rawlen(L, list) + 1);
        note_line(L, list, line);
        lua_insert(L, -2);
        lua_rawset(L, list);
    }
    lua_settop(L, list);
}

/* Keys are typed first and then made text, so `yes` is "true". */
static void read_key(lua_State *L, reader *r, int depth) {
    char digits[KF_NUMBER_SIZE];
    read_node(L, r, depth);
    switch (lua_type(L, -1)) {
    case LUA_TSTRING: return;
    case LUA_TNUMBER: lua_pushlstring(L, digits, kf_format_number(L, -1, digits)); break;
    case LUA_TBOOLEAN: luaL_tolstring(L, -1, NULL); break;
    default: refuse(L, r, "a key must be text, a number or a boolean");
    }
    lua_remove(L, -2);
}

/* Pops the value of a `<<` key into the table at index. Of a list of mappings, the first wins. */
static void merge(lua_State *L, const reader *r, int table, bool in_list) {
    kf_shape shape = kf_shape_of(L, -1);
    if (shape == KF_LIST && !in_list) {
        for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--) {
            lua_rawgeti(L, -1, i);
            merge(L, r, table, true);
        }
    } else if (shape == KF_OBJECT) {
        for (lua_pushnil(L); lua_next(L, -2); lua_rawset(L, table)) {
            lua_pushvalue(L, -2);
            note_line(L, table, r->event.start_mark.line);
            lua_insert(L, -2);
        }
    } else {
        refuse(L, r, "<< needs a mapping or a list of mappings");
    }
    lua_pop(L, 1);
}

static void read_mapping(lua_State *L, reader *r, int depth) {
    lua_newtable(L);
    int table = lua_gettop(L);
    while (next_event(L, r) != YAML_MAPPING_END_EVENT) {
        size_t line = r->event.start_mark.line;
        bool merges = r->event.type == YAML_SCALAR_EVENT && is_plain(r) &&
                      strcmp((const char *)r->event.data.scalar.value, "<<") == 0;
        if (!merges) read_key(L, r, depth), note_line(L, table, line);
        next_event(L, r);
        read_node(L, r, depth);
        merges ? merge(L, r, table, false) : lua_rawset(L, table);
    }
    if (kf_shape_of(L, table) == KF_BARE) kf_mark(L, table, KF_OBJECT);
}

static void read_unanchored(lua_State *L, reader *r, int depth) {
    r->total.nodes++;
    if (r->event.type == YAML_SCALAR_EVENT) {
        read_scalar(L, r);
    } else if (depth >= KF_MAX_DEPTH) {
        refuse(L, r, lua_pushfstring(L, "nested more than %d deep", KF_MAX_DEPTH));
    } else if (r->event.type == YAML_MAPPING_START_EVENT) {
        read_mapping(L, r, depth + 1);
    } else {
        kf_new_list(L, 0);
        while (next_event(L, r) != YAML_SEQUENCE_END_EVENT) read_element(L, r, lua_gettop(L), depth + 1);
    }
}

static void read_anchored(lua_State *L, reader *r, int depth, const char *anchor) {
    cost before = r->total;
    anchor = lua_pushstring(L, anchor); /* the event will not last */
    lua_pushboolean(L, false);
    lua_setfield(L, ANCHORS, anchor);
    read_unanchored(L, r, depth);
    lua_createtable(L, 3, 0);
    lua_pushvalue(L, -2);
    lua_pushinteger(L, r->total.nodes - before.nodes);
    lua_pushinteger(L, r->total.bytes - before.bytes);
    for (int i = 3; i >= 1; i--) lua_rawseti(L, -i - 1, i);
    lua_setfield(L, ANCHORS, anchor);
    lua_remove(L, -2);
}

static void read_node(lua_State *L, reader *r, int depth) {
    luaL_checkstack(L, 16, NULL);
    /* Every kind of node begins with its anchor. */
    const char *anchor = (const char *)r->event.data.scalar.anchor;
    if (r->event.type == YAML_ALIAS_EVENT) {
        read_alias(L, r);
    } else if (anchor) {
        read_anchored(L, r, depth, anchor);
    } else {
        read_unanchored(L, r, depth);
    }
}

/* core.yaml_documents(text, [lines]) -> the documents that are not empty */
static int yaml_documents(lua_State *L) {
    size_t size;
    if (lua_type(L, TEXT) != LUA_TSTRING)
        kf_raise_usage(L, "yaml.decode needs text, not %s", luaL_typename(L, TEXT));
    const char *text = lua_tolstring(L, TEXT, &size);
    lua_settop(L, LINES);
    if (strncmp(text, "\xFF\xFE", 2) != 0 && strncmp(text, "\xFE\xFF", 2) != 0) {
        text = kf_push_valid_utf8(L, text, &size);
        lua_replace(L, TEXT);
    }
    reader *r = kf_new_object(L, sizeof *r, 0, READER_TYPE);
    lua_toclose(L, READER);
    lua_newtable(L);
    kf_new_list(L, 0);
    if (!yaml_parser_initialize(&r->parser)) return luaL_error(L, "not enough memory");
    yaml_parser_set_input_string(&r->parser, (const unsigned char *)text, size);
    while (next_event(L, r) != YAML_STREAM_END_EVENT) {
        if (r->event.type != YAML_DOCUMENT_START_EVENT) continue;
        lua_newtable(L);
        lua_replace(L, ANCHORS);
        next_event(L, r);
        read_element(L, r, DOCUMENTS, 0);
    }
    return 1;
}

static int yaml_decode_all(lua_State *L) {
    kf_refuse_options(L, 1, "yaml.decode_all");
    lua_settop(L, TEXT);
    return yaml_documents(L);
}

static int yaml_decode(lua_State *L) {
    kf_refuse_options(L, 1, "yaml.decode");
    yaml_decode_all(L);
    lua_Integer count = (lua_Integer)lua_rawlen(L, DOCUMENTS);
    if (count > 1) kf_raise(L, "Invalid", "the YAML has %I documents: use yaml.decode_all", count);
    if (lua_rawgeti(L, DOCUMENTS, 1) == LUA_TNIL) kf_push_null(L);
    return 1;
}

void kf_open_yaml_decode(lua_State *L) {
    static const luaL_Reg none[] = {{0}};
    static const luaL_Reg functions[] = {{"decode", yaml_decode}, {"decode_all", yaml_decode_all}, {0}};
    kf_new_class(L, READER_TYPE, none, reader_release);
    kf_set_library(L, "yaml", functions);
    lua_pushcfunction(L, yaml_documents);
    lua_setfield(L, -2, "yaml_documents");
}
