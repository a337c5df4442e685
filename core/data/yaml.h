/* YAML through libyaml, typed as kubectl types it. Bad input raises an Invalid error that has a `line`. */
#ifndef KF_DATA_YAML_H
#define KF_DATA_YAML_H

#include <lua.h>
#include <stddef.h>

/* Pushes what an unquoted scalar means: null, a boolean, a number (perhaps not finite), or itself. */
void kf_yaml_push_plain(lua_State *L, const char *text, size_t size);

void kf_open_yaml_decode(lua_State *L);
void kf_open_yaml_encode(lua_State *L);

#endif
