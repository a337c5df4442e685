/* Regular expressions, from PCRE2, for filters that users write for other tools. */
#ifndef KF_DATA_REGEX_H
#define KF_DATA_REGEX_H

#include <lua.h>

void kf_open_regex(lua_State *L);

#endif
