/* measure FILE COMMAND...: writes the command's pid to FILE, and then its CPU time, wall time and peak RSS.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds(struct timeval time) { return (double)time.tv_sec + (double)time.tv_usec / 1e6; }

int main(int argc, char **argv) {
    FILE *file = argc > 2 ? fopen(argv[1], "we") : NULL;
    if (!file) return 2;
    double started = now();
    pid_t child = fork();
    if (child == 0) execvp(argv[2], argv + 2), _exit(127);
    fprintf(file, "%d\n", child);
    fflush(file);
    int status;
    struct rusage usage;
    if (wait4(child, &status, 0, &usage) < 0) return 2;
    fprintf(file, "%f %f %f\n", seconds(usage.ru_utime) + seconds(usage.ru_stime), now() - started,
            (double)usage.ru_maxrss / 1024);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
