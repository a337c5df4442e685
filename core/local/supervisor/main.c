/* kflua-supervisor STATUS LOG FOLDER COMMAND...
 *
 * Runs one container of a local pod, and leaves no descendant of it behind. Descriptor 3 is a socket to
 * kflua: "T" asks the command to stop, "K" kills it, and the socket's end means that kflua has died.
 * "CODE TIME [PROBLEM]" goes to the socket, and to the file STATUS for whoever resumes the run. There is no
 * status if the command died with kflua. Descriptor 4 is a lock, held until all is over. */
#include "local/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CHANNEL = 3, LOCK = 4 };
enum { STATUS = 1, LOG, FOLDER, COMMAND };
enum { CANNOT_START = 128, NO_STATUS = -1 };

static void on_child(int number) { (void)number; }

static bool redirect(const char *log) {
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return input >= 0 && output >= 0 && dup2(input, 0) >= 0 && dup2(output, 1) >= 0 && dup2(output, 2) >= 0;
}

/* Returns the command's pid, or -1 with errno set. */
static pid_t start(char **command, const sigset_t *mask) {
    int report[2], problem = 0;
    if (pipe2(report, O_CLOEXEC) != 0) return -1;
    pid_t pid = fork();
    if (pid == 0) {
        setpgid(0, 0);
        kf_die_with_parent();
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(*command, command);
        _exit(write(report[1], &errno, sizeof errno) > 0 ? CANNOT_START : EXIT_FAILURE);
    }
    if (pid < 0) return -1;
    close(report[1]);
    return read(report[0], &problem, sizeof problem) > 0 ? (errno = problem, -1) : pid;
}

static int await_exit(pid_t command, const sigset_t *mask) {
    for (bool orphaned = false;;) {
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (pid == command) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        if (orphaned) return NO_STATUS;
        char order;
        if (ppoll(&(struct pollfd){.fd = CHANNEL, .events = POLLIN}, 1, NULL, mask) <= 0) continue;
        orphaned = read(CHANNEL, &order, 1) <= 0;
        if (!orphaned && kill(-command, order == 'T' ? SIGTERM : SIGKILL) != 0) kill(command, SIGKILL);
    }
}

/* Each round makes the children of the dead ours. */
static void kill_descendants(void) {
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (pid > 0) continue;
        kf_kill_children();
        wait(NULL);
    }
}

static void report(const char *path, int code, const char *what, int problem) {
    char line[512];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int size = snprintf(line, sizeof line, "%d %lld.%06ld %.300s%s%s\n", code, (long long)now.tv_sec,
                        now.tv_nsec / 1000, problem ? what : "", problem ? ": " : "",
                        problem ? strerror(problem) : "");
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd >= 0 && write(fd, line, (size_t)size) != size) unlink(path);
    send(CHANNEL, line, (size_t)size, MSG_NOSIGNAL);
}

int main(int argc, char **argv) {
    if (argc <= COMMAND || fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("kflua-supervisor is started by kflua, and is of no use alone\n", stderr);
        return 2;
    }
    fcntl(LOCK, F_SETFD, FD_CLOEXEC);
    kf_close_from(LOCK + 1);
    setsid(); /* so that Ctrl-C reaches kflua alone */
    kf_adopt_orphans();
    sigset_t blocked, mask;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, &mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = on_child}, NULL);

    pid_t command = -1;
    int stage = !redirect(argv[LOG]) ? LOG : chdir(argv[FOLDER]) != 0 ? FOLDER : COMMAND;
    if (stage == COMMAND) command = start(argv + COMMAND, &mask);
    int problem = command < 0 ? errno : 0, code = problem ? CANNOT_START : await_exit(command, &mask);
    kill_descendants();
    if (code != NO_STATUS) report(argv[STATUS], code, argv[stage], problem);
    return 0;
}
