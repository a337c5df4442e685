/* Kubernetes quantities, durations and RFC 3339 times, as numbers. */
#ifndef KF_DATA_UNITS_H
#define KF_DATA_UNITS_H

#include <lua.h>

/* The seconds that the value at index stands for. Raises an Invalid error if it is no duration. */
double kf_check_duration(lua_State *L, int index);

/* Seconds since 1970, or NaN if the text up to `end` is no RFC 3339 time. A NUL comes at `end` or later. */
double kf_parse_time(const char *text, const char *end);

void kf_open_quantity(lua_State *L);
void kf_open_time(lua_State *L);

#endif
