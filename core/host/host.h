/* What the files of core/host share. */
#ifndef KF_HOST_HOST_H
#define KF_HOST_HOST_H

#include "kflua.h"

/* Makes coroutine.resume and coroutine.wrap tell the loop what runs, so that an interrupt reaches it. */
void kf_track_coroutines(lua_State *L);

void kf_open_budget(lua_State *L);
void kf_open_call(lua_State *L);

#endif
