/* A lossless JSON codec: see value.h for how values are held. Bad input raises an Invalid error. */
#ifndef KF_DATA_JSON_H
#define KF_DATA_JSON_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

/* Which arrays are left out, unread: none; managedFields; or also those in which a pod's spec has its bulk.
 */
typedef enum { KF_WHOLE, KF_LEAN, KF_BRIEF } kf_detail;

/* The detail that an argument names: "whole", which is the default, "lean" or "brief". */
kf_detail kf_check_detail(lua_State *L, int index);

/* Pushes the value. text[size] must be a NUL. */
void kf_json_decode(lua_State *L, const char *text, size_t size, kf_detail detail);

/* Pushes the text of the value at index. */
void kf_json_encode(lua_State *L, int index);

void kf_open_json_decode(lua_State *L);
void kf_open_json_encode(lua_State *L);

#endif
