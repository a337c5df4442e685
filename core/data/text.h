/* UTF-8, and text that is safe to show. */
#ifndef KF_DATA_TEXT_H
#define KF_DATA_TEXT_H

#include <lua.h>
#include <stddef.h>
#include <stdint.h>

#define KF_REPLACEMENT "\xEF\xBF\xBD"

/* Reads one character from text that ends with a NUL. Returns its size, or 0 if it is not valid UTF-8. */
size_t kf_utf8_read(const char *text, uint32_t *code);

/* Writes up to four bytes, and returns how many. */
size_t kf_utf8_write(uint32_t code, char *out);

/* Pushes the text, which ends with a NUL, with U+FFFD for each byte that is not valid UTF-8. */
const char *kf_push_valid_utf8(lua_State *L, const char *text, size_t *size);

void kf_open_text(lua_State *L);

#endif
