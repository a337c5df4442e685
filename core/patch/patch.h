/* JSON Pointer (RFC 6901), JSON Patch (RFC 6902) and merge patch (RFC 7386). Inputs are never changed. */
#ifndef KF_PATCH_PATCH_H
#define KF_PATCH_PATCH_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

/* What is left to read of a pointer. */
typedef struct kf_pointer {
    const char *at, *end;
} kf_pointer;

/* Whether the value at index is a well-formed pointer. */
bool kf_pointer_init(lua_State *L, int index, kf_pointer *pointer);

/* Reads a token, and pushes the key that it means in the table on top of the stack: text for an object, and
 * for a list a position from 1 ("-" is the one after the last), or nil if it is no position. */
void kf_pointer_push_key(lua_State *L, kf_pointer *pointer);

/* Replaces the value on top of the stack with what the pointer leads to in it, or nil.
 * With `to_parent`, it stops before the last token. */
void kf_pointer_follow(lua_State *L, kf_pointer *pointer, bool to_parent);

void kf_open_pointer(lua_State *L);
void kf_open_apply(lua_State *L);
void kf_open_diff(lua_State *L);

#endif
