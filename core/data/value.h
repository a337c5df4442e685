/* JSON's values as Lua values.
 *
 * null is the NULL light userdata, as in lua-cjson. A metatable marks a table as a list, or an empty one as
 * an object. An unmarked table is a list if it has an element 1; an empty one is "bare", and may be either.
 */
#ifndef KF_DATA_VALUE_H
#define KF_DATA_VALUE_H

#include <lua.h>
#include <stdbool.h>

enum { KF_MAX_DEPTH = 1000 };

typedef enum kf_shape { KF_SCALAR, KF_LIST, KF_OBJECT, KF_BARE } kf_shape;

kf_shape kf_shape_of(lua_State *L, int index);

/* Pushes the metatable that marks KF_LIST or KF_OBJECT. */
void kf_push_mark(lua_State *L, kf_shape shape);
void kf_mark(lua_State *L, int index, kf_shape shape);
void kf_new_list(lua_State *L, int size);

static inline void kf_push_null(lua_State *L) { lua_pushlightuserdata(L, NULL); }

static inline bool kf_is_null(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}

/* The length of a list, or -1 if it has a hole or a named field. */
lua_Integer kf_list_length(lua_State *L, int index);

/* Pushes a list of the keys of an object, in byte order. Returns its length, or -1 if a key is no string. */
lua_Integer kf_push_sorted_keys(lua_State *L, int index);

/* Makes room for one more level of a recursive walk, and refuses to go deeper than KF_MAX_DEPTH. */
void kf_descend(lua_State *L, int depth);

void kf_push_copy(lua_State *L, int index);
bool kf_equal(lua_State *L, int a, int b);

void kf_open_value(lua_State *L);

#endif
