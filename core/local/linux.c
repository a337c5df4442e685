#include "local/linux.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

enum { STAT_STATE = 3, STAT_PARENT = 4, STAT_START = 22 }; /* fields of /proc/PID/stat */

void kf_adopt_orphans(void) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void kf_die_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }

bool kf_swap_files(const char *a, const char *b) {
    return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
}

void kf_close_from(int first) { closefrom(first); }

void kf_widen_pipe(int fd, int size) { fcntl(fd, F_SETPIPE_SZ, size); }

ssize_t kf_file_to_pipe(int file, int pipe, size_t size) {
    return splice(file, NULL, pipe, NULL, size, SPLICE_F_NONBLOCK);
}

void kf_cork(int fd, bool is_corked) {
    setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){is_corked}, sizeof(int));
}

static bool read_small(const char *path, char *text, size_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* A numeric field, or 0 if the process is gone, or is a zombie and `even_dead` is false. */
static unsigned long long stat_field(pid_t pid, int field, bool even_dead) {
    char path[32], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    const char *at = read_small(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!at || (at[2] == 'Z' && !even_dead)) return 0;
    for (int i = STAT_STATE; at && i <= field; i++) at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

unsigned long long kf_process_start(pid_t pid) { return stat_field(pid, STAT_START, false); }

bool kf_is_stopped(pid_t pid) {
    char path[32], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    const char *at = read_small(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    return at && (at[2] == 'T' || at[2] == 't');
}

/* A line is "1: FLOCK  ADVISORY  WRITE PID MAJOR:MINOR:INODE 0 EOF". On some file systems the device is not
 * the one that fstat gives, so it only decides between files with the same inode. */
pid_t kf_lock_holder(int fd) {
    struct stat about;
    FILE *locks = fstat(fd, &about) == 0 ? fopen("/proc/locks", "re") : NULL;
    if (!locks) return 0;
    char line[256], device[32], inode[32];
    snprintf(device, sizeof device, " %02x:%02x:", major(about.st_dev), minor(about.st_dev));
    snprintf(inode, sizeof inode, ":%llu ", (unsigned long long)about.st_ino);
    pid_t holder = 0;
    while (fgets(line, sizeof line, locks)) {
        const char *mode = strstr(line, "WRITE ");
        if (!mode || !strstr(line, ": FLOCK ") || !strstr(mode, inode)) continue;
        if (!holder || strstr(mode, device)) holder = (pid_t)strtol(mode + strlen("WRITE "), NULL, 10);
    }
    fclose(locks);
    return holder;
}

void kf_kill_children(void) {
    DIR *processes = opendir("/proc");
    if (!processes) return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && (pid_t)stat_field(pid, STAT_PARENT, true) == getpid()) kill(pid, SIGKILL);
    }
    closedir(processes);
}

bool kf_pid_space(char *text, size_t size) {
    char boot[40];
    struct stat space;
    if (!read_small("/proc/sys/kernel/random/boot_id", boot, sizeof boot) ||
        stat("/proc/self/ns/pid", &space) != 0)
        return false;
    snprintf(text, size, "%.36s/%llu", boot, (unsigned long long)space.st_ino);
    return true;
}

double kf_uptime(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int kf_usable_cores(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static int find_own_object(struct dl_phdr_info *object, size_t size, void *path) {
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if ((ElfW(Addr))kf_own_file - object->dlpi_addr - segment->p_vaddr >= segment->p_memsz) continue;
        return realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", path) ? 1 : -1;
    }
    return 0;
}

bool kf_own_file(char *path) { return dl_iterate_phdr(find_own_object, path) > 0; }
