#include "data/error.h"
#include "stream/stream.h"

#include <dlfcn.h>
#include <string.h>

void kf_load_library(lua_State *L, const char *file, const char *const names[], void *functions) {
    void *library = dlopen(file, RTLD_LAZY); /* it stays for the next stream */
    for (size_t i = 0; names[i]; i++) {
        void *function = library ? dlsym(library, names[i]) : NULL;
        if (!function) kf_raise(L, "Invalid", "this needs %s to be installed: %s", file, dlerror());
        memcpy((char *)functions + i * sizeof function, (const void *)&function, sizeof function);
    }
}
