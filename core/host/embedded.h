/* The Lua files that the build compiles in: see cmake/embed.lua. */
#ifndef KF_HOST_EMBEDDED_H
#define KF_HOST_EMBEDDED_H

#include <stddef.h>

typedef struct kf_embedded {
    const char *name; /* a module's name, or a stock script's path */
    const unsigned char *code;
    size_t size;
} kf_embedded;

/* Ends with an entry whose name is NULL. */
extern const kf_embedded kf_embedded_files[];

#endif
