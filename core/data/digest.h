/* SHA-256, base64 and random bytes, from OpenSSL. */
#ifndef KF_DATA_DIGEST_H
#define KF_DATA_DIGEST_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

/* Pushes the bytes, or nothing if the text is not base64. White space is passed over. */
bool kf_push_base64_decoded(lua_State *L, const char *text, size_t size);

void kf_open_digest(lua_State *L);

#endif
