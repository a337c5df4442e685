/* The names and numbers that a line of a job's log reports. */
#ifndef KF_DATA_METRICS_H
#define KF_DATA_METRICS_H

#include <lua.h>

void kf_open_metrics(lua_State *L);

#endif
