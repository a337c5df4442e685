/* What jobs print, cut into lines. */
#ifndef KF_DATA_LINES_H
#define KF_DATA_LINES_H

#include <lua.h>

void kf_open_lines(lua_State *L);

#endif
