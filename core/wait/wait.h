/* What waits decide. They read no clock and do no I/O: the Lua library acts on what they say. */
#ifndef KF_WAIT_WAIT_H
#define KF_WAIT_WAIT_H

#include <lua.h>

void kf_open_machine(lua_State *L);
void kf_open_condition(lua_State *L);

#endif
