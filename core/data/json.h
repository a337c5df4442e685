/* A lossless JSON codec: see value.h for how values are held. Bad input raises an Invalid error. */
#ifndef KF_DATA_JSON_H
#define KF_DATA_JSON_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

/* Pushes the value. text[size] must be a NUL. `lean` leaves out each object's managedFields, unread. */
void kf_json_decode(lua_State *L, const char *text, size_t size, bool lean);

void kf_open_json_decode(lua_State *L);
void kf_open_json_encode(lua_State *L);

#endif
