/* Runs containers of local pods, one after another, and leaves no descendant of any behind.
 *
 * Descriptor 3 is a socket to kflua, whose end means that kflua has died or is done. It brings orders:
 *   R  a 32-bit size, and so many bytes of strings that each end with a NUL: the files for the status and the
 *      log, the folder, the count of the command's words, those words, and the variables to add
 *   T  ask the command to stop
 *   K  kill it
 * When the command has ended, "CODE TIME [PROBLEM]" goes to the socket. The next R shows that kflua has
 * stored that. If the socket ends first, it goes to the status file, for whoever resumes the run. There is no
 * status if the command died with kflua. Descriptor 4 is a lock, held until all is over.
 *
 * With the argument "attached" it runs one command, for exec, with its own standard descriptors: the order
 * names no files. If that leaves processes behind, a "+" follows the report, and they live until the socket
 * ends. */
#include "local/linux.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CHANNEL = 3, LOCK = 4 };
enum { STATUS, LOG, FOLDER, WORD_COUNT, COMMAND };
enum { CANNOT_START = 128, NO_STATUS = -1 };

typedef struct job {
    char *text, **strings, **environment; /* the command's words end with a NULL among the strings */
    volatile int stage, problem;          /* the child's, if it cannot start */
    char report[512];
} job;

static void on_child(int number) { (void)number; }

static bool receive(void *data, size_t size) {
    return recv(CHANNEL, data, size, MSG_WAITALL) == (ssize_t)size;
}

static bool is_among(char **variables, size_t count, const char *variable) {
    size_t size = strcspn(variable, "=") + 1;
    for (size_t i = 0; i < count; i++)
        if (strncmp(variables[i], variable, size) == 0) return true;
    return false;
}

static void forget(job *j) {
    free(j->text);
    free((void *)j->strings);
    *j = (job){0};
}

static bool read_job(job *j, char **inherited) {
    uint32_t size;
    size_t count = 0, room = COMMAND + 3;
    if (!receive(&size, sizeof size) || !(j->text = calloc(size + 1, 1)) || !receive(j->text, size))
        return false;
    for (uint32_t i = 0; i < size; i++) room += j->text[i] == '\0';
    for (char **variable = inherited; *variable; variable++) room++;
    if (!(j->strings = (char **)calloc(room, sizeof *j->strings))) return false;
    for (char *string = j->text; string < j->text + size; string += strlen(string) + 1) {
        j->strings[count++] = string;
        bool ends_command = count > COMMAND && count - COMMAND == strtoul(j->strings[WORD_COUNT], NULL, 10);
        if (ends_command) j->environment = j->strings + ++count;
    }
    if (!j->environment) return false;
    size_t added = (size_t)(j->strings + count - j->environment);
    for (; *inherited; inherited++)
        if (!is_among(j->environment, added, *inherited)) j->strings[count++] = *inherited;
    return true;
}

static bool redirect(const char *log) {
    if (!*log) return true;
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return input >= 0 && output >= 0 && dup2(input, 0) >= 0 && dup2(output, 1) >= 0 && dup2(output, 2) >= 0;
}

_Noreturn static void become(job *j, const sigset_t *mask) {
    setpgid(0, 0);
    kf_die_with_parent();
    sigprocmask(SIG_SETMASK, mask, NULL);
    j->stage = !redirect(j->strings[LOG]) ? LOG : chdir(j->strings[FOLDER]) != 0 ? FOLDER : COMMAND;
    if (j->stage == COMMAND) execvp(j->strings[COMMAND], j->strings + COMMAND);
    j->problem = errno;
    _exit(CANNOT_START);
}

/* NOLINTBEGIN: with one thread and no state in its handler, this program can afford the cheaper fork. */
static pid_t start(job *j, const sigset_t *mask) {
    environ = j->environment; /* for execvp's PATH too */
    pid_t pid = vfork();
    if (pid == 0) become(j, mask);
    if (pid < 0) j->stage = COMMAND, j->problem = errno;
    return pid;
}
/* NOLINTEND */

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

static void report(job *j, int code, const char *ending) {
    int problem = j->problem;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(j->report, sizeof j->report, "%d %lld.%06ld %.300s%s%s\n%s", code, (long long)now.tv_sec,
             now.tv_nsec / 1000, problem ? j->strings[j->stage] : "", problem ? ": " : "",
             problem ? strerror(problem) : "", ending);
    send(CHANNEL, j->report, strlen(j->report), MSG_NOSIGNAL);
}

static void run(job *j, const sigset_t *mask) {
    pid_t command = start(j, mask);
    int code = command < 0 ? CANNOT_START : await_exit(command, mask);
    kill_descendants();
    if (code != NO_STATUS) report(j, code, "");
}

static bool has_children(void) {
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0) continue;
    return pid == 0;
}

static void run_attached(job *j, const sigset_t *mask) {
    pid_t command = start(j, mask);
    redirect("/dev/null"); /* the pipes are the command's alone */
    int code = command < 0 ? CANNOT_START : await_exit(command, mask);
    bool leaves_some = code != NO_STATUS && has_children();
    if (code != NO_STATUS) report(j, code, leaves_some ? "+" : "");
    if (leaves_some) await_exit(command, mask);
    kill_descendants();
}

static void leave_status(const job *j) {
    if (!*j->report || access(j->strings[LOG], F_OK) != 0) return; /* with no log, its pod has been deleted */
    size_t size = strlen(j->report);
    int fd = open(j->strings[STATUS], O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd >= 0 && write(fd, j->report, size) != (ssize_t)size) unlink(j->strings[STATUS]);
}

int main(int argc, char **argv) {
    bool is_attached = argc > 1 && strcmp(argv[1], "attached") == 0;
    if (fcntl(CHANNEL, F_SETFD, FD_CLOEXEC) != 0) {
        fputs("kflua-supervisor is started by kflua, and is of no use alone\n", stderr);
        return 2;
    }
    fcntl(LOCK, F_SETFD, FD_CLOEXEC);
    kf_close_from(LOCK + 1);
    if (!is_attached) redirect("/dev/null"); /* so that it holds no pipe of kflua's open */
    setsid();                                /* so that Ctrl-C reaches kflua alone */
    kf_adopt_orphans();
    sigset_t blocked, mask;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_BLOCK, &blocked, &mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = on_child}, NULL);

    job latest = {0};
    char **inherited = environ;
    for (char order; receive(&order, 1);) {
        if (order != 'R') continue; /* it was meant for a command that has ended */
        forget(&latest);
        if (!read_job(&latest, inherited)) break;
        if (is_attached) {
            run_attached(&latest, &mask);
        } else {
            run(&latest, &mask);
        }
        environ = inherited;
    }
    leave_status(&latest);
    forget(&latest);
    return 0;
}
