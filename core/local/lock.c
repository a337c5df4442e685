/* Locks between processes. The kernel lets go of one when its last holder dies. */
#include "data/class.h"
#include "local/local.h"
#include "loop/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#define LOCK_TYPE "kflua.lock"

int kf_check_lock(lua_State *L, int index) {
    return ((kf_descriptor *)luaL_checkudata(L, index, LOCK_TYPE))->fd;
}

/* fs.lock(path) -> a lock, not yet taken */
static int lock_new(lua_State *L) {
    const char *path = luaL_checkstring(L, 1);
    kf_descriptor *lock = kf_descriptor_new(L, LOCK_TYPE);
    lock->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return lock->fd < 0 ? kf_raise_errno(L, "lock", path) : 1;
}

/* lock:try() -> whether it was free */
static int lock_try(lua_State *L) {
    bool taken = flock(kf_check_lock(L, 1), LOCK_EX | LOCK_NB) == 0;
    if (!taken && errno != EWOULDBLOCK && errno != EINTR) return kf_raise_errno(L, "take", "a lock");
    lua_pushboolean(L, taken);
    return 1;
}

static int lock_release(lua_State *L) {
    flock(kf_check_lock(L, 1), LOCK_UN);
    return 0;
}

static int lock_close(lua_State *L) {
    kf_descriptor_close(luaL_checkudata(L, 1, LOCK_TYPE));
    return 0;
}

void kf_open_lock(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"try", lock_try}, {"release", lock_release}, {"close", lock_close}, {0}};
    static const luaL_Reg functions[] = {{"lock", lock_new}, {0}};
    kf_new_class(L, LOCK_TYPE, methods, lock_close);
    kf_set_library(L, "fs", functions);
}
