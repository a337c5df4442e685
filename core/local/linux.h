/* Every call that only Linux has. The supervisor links this file too, so it knows nothing of Lua. */
#ifndef KF_LOCAL_LINUX_H
#define KF_LOCAL_LINUX_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Orphans among our descendants become our children. */
void kf_adopt_orphans(void);

void kf_die_with_parent(void);
void kf_kill_children(void);
bool kf_swap_files(const char *a, const char *b);
void kf_close_from(int first);
void kf_widen_pipe(int fd, int size);

/* While a TCP socket is corked, it sends only full packets. */
void kf_cork(int fd, bool is_corked);

/* Like a read and then a write that does not block, but with no copy. */
ssize_t kf_file_to_pipe(int file, int pipe, size_t size);

/* When a live process started, in ticks since boot, which tells it from a later one with its pid. Else 0. */
unsigned long long kf_process_start(pid_t pid);

/* Whether a process is stopped, by a signal or by a debugger. */
bool kf_is_stopped(pid_t pid);

/* The process that took the flock on an open file, or 0 if there is none that can be seen from here. */
pid_t kf_lock_holder(int fd);

/* Text that is the same for two processes exactly if they can see each other's pids. */
bool kf_pid_space(char *text, size_t size);

/* Seconds on a monotonic clock that goes on while the machine is suspended. */
double kf_uptime(void);

int kf_usable_cores(void);

/* The file that this code was loaded from: the program, or a shared library. `path` holds PATH_MAX. */
bool kf_own_file(char *path);

#endif
