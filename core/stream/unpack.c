/* An archive into an empty folder. A path is walked from that folder one name at a time, never through a link
 * or "..", and nothing is overwritten, so no entry can land elsewhere. libarchive's own extraction is not
 * used, because it changes the umask and the working folder of the whole process. */
#include "stream/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PERMISSIONS = 01777 }; /* without set-user-ID and set-group-ID: the copy has another owner */

typedef struct unpacker {
    kf_archive *a;
    struct archive *tar;
    struct archive_entry *entry;
    const char *path; /* of that entry */
    int root;
} unpacker;

/* A name in an open folder. The name is empty for the root itself. */
typedef struct place {
    int folder;
    char name[NAME_MAX + 1];
} place;

/* Gives 0 at the end of the pipe, and -1 if the work is called off. */
static ssize_t read_pipe(kf_archive *a) {
    while (kf_archive_await(a, POLLIN)) {
        ssize_t size = read(a->pipe, a->buffer, sizeof a->buffer);
        if (size >= 0 || errno != EAGAIN) return size;
    }
    return -1;
}

/* libarchive would accept an archive that stops between two entries. It never reads past a proper end. */
static la_ssize_t give_input(struct archive *tar, void *self, const void **data) {
    (void)tar;
    kf_archive *a = self;
    ssize_t size = read_pipe(a);
    if (size <= 0) kf_archive_fail(a, KF_ARCHIVE_CUT, "the archive is cut short");
    *data = a->buffer;
    return size;
}

static bool broken(unpacker *u) {
    const char *why = u->a->lib.archive_error_string(u->tar);
    return kf_archive_fail(u->a, KF_ARCHIVE_INVALID, "the archive is broken: %s", why ? why : "a bad entry");
}

static bool refuse(unpacker *u, const char *why) {
    return kf_archive_fail(u->a, KF_ARCHIVE_INVALID, "the archive's entry '%.1000s' %s", u->path, why);
}

static bool cannot_write(unpacker *u) {
    if (errno == EEXIST) return refuse(u, "is there twice");
    return kf_archive_fail(u->a, KF_ARCHIVE_STORAGE, "cannot write %.1000s: %s", u->path,
                           uv_strerror(-errno));
}

static void leave(const unpacker *u, const place *at) {
    if (at->folder != u->root) close(at->folder);
}

static bool descend(unpacker *u, place *at) {
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, fd = openat(at->folder, at->name, flags);
    if (fd < 0 && errno == ENOENT && mkdirat(at->folder, at->name, 0777) == 0)
        fd = openat(at->folder, at->name, flags);
    if (fd < 0 && (errno == ENOTDIR || errno == ELOOP)) return refuse(u, "leads through a link or a file");
    if (fd < 0) return cannot_write(u);
    leave(u, at);
    at->folder = fd;
    return true;
}

/* The caller leaves the place, whether or not it was found. */
static bool find(unpacker *u, const char *path, place *at) {
    *at = (place){.folder = u->root};
    if (*path == '/') return refuse(u, "leads outside the destination");
    if (strlen(path) >= PATH_MAX) return refuse(u, "has too long a name");
    for (size_t size; *path; path += size + strspn(path + size, "/")) {
        size = strcspn(path, "/");
        if (size == 1 && *path == '.') continue;
        if (size == 2 && strncmp(path, "..", size) == 0) return refuse(u, "leads outside the destination");
        if (size > NAME_MAX) return refuse(u, "has too long a name");
        if (*at->name && !descend(u, at)) return false;
        memcpy(at->name, path, size);
        at->name[size] = '\0';
    }
    return true;
}

static bool write_block(unpacker *u, int fd, const char *data, size_t size, off_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, data + done, size - done, offset + (off_t)done);
        if (written < 0) return cannot_write(u);
        done += (size_t)written;
    }
    return true;
}

static bool fill_file(unpacker *u, int fd, mode_t mode) {
    kf_archive *a = u->a;
    const void *data;
    size_t size;
    la_int64_t offset;
    for (int code; (code = a->lib.archive_read_data_block(u->tar, &data, &size, &offset)) != ARCHIVE_EOF;) {
        if (code != ARCHIVE_OK) return broken(u);
        if (!write_block(u, fd, data, size, offset)) return false;
    }
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = a->lib.archive_entry_mtime(u->entry)}};
    if (ftruncate(fd, a->lib.archive_entry_size(u->entry)) != 0 || /* it may end with a hole */
        fchmod(fd, mode & PERMISSIONS) != 0 || futimens(fd, times) != 0)
        return cannot_write(u);
    return true;
}

static bool make_file(unpacker *u, const place *at, mode_t mode) {
    int fd = openat(at->folder, at->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return cannot_write(u);
    bool ok = fill_file(u, fd, mode);
    if (close(fd) != 0) return cannot_write(u);
    return ok;
}

static bool make_folder(unpacker *u, place *at, mode_t mode) {
    if (*at->name && !descend(u, at)) return false;
    if (fchmod(at->folder, S_IRWXU) != 0) return cannot_write(u);
    char number[8];
    int size = snprintf(number, sizeof number, "%o ", mode & PERMISSIONS);
    if (kf_bytes_append(&u->a->folders, number, (size_t)size) &&
        kf_bytes_append(&u->a->folders, u->path, strlen(u->path) + 1))
        return true;
    return kf_archive_fail(u->a, KF_ARCHIVE_STORAGE, "not enough memory");
}

/* linkat does not follow a symbolic link that it is given. */
static bool make_hard_link(unpacker *u, const place *at, const char *path) {
    place first;
    bool ok = find(u, path, &first);
    if (ok && linkat(first.folder, first.name, at->folder, at->name, 0) != 0) ok = cannot_write(u);
    leave(u, &first);
    return ok;
}

static bool make(unpacker *u, place *at) {
    kf_archive *a = u->a;
    mode_t mode = a->lib.archive_entry_mode(u->entry);
    const char *first = a->lib.archive_entry_hardlink(u->entry),
               *target = a->lib.archive_entry_symlink(u->entry);
    if (first) return make_hard_link(u, at, first);
    if (S_ISDIR(mode)) return make_folder(u, at, mode);
    if (S_ISREG(mode)) return make_file(u, at, mode);
    if (!S_ISLNK(mode) || !target) return refuse(u, "is not a file, a folder or a link");
    return symlinkat(target, at->folder, at->name) == 0 || cannot_write(u);
}

static bool unpack(unpacker *u) {
    kf_archive *a = u->a;
    a->lib.archive_read_support_format_tar(u->tar);
    if (a->lib.archive_read_open(u->tar, a, NULL, give_input, NULL) != ARCHIVE_OK) return broken(u);
    for (int code; (code = a->lib.archive_read_next_header(u->tar, &u->entry)) != ARCHIVE_EOF;) {
        /* It warns of a name that is not in the locale's encoding, and gives its bytes. */
        if (code != ARCHIVE_OK && code != ARCHIVE_WARN) return broken(u);
        u->path = a->lib.archive_entry_pathname(u->entry);
        if (!u->path) return broken(u);
        place at;
        bool ok = find(u, u->path, &at) && make(u, &at);
        leave(u, &at);
        if (!ok) return false;
    }
    while (read_pipe(a) > 0) continue; /* the padding, which its writer must be rid of */
    return true;
}

void kf_unpack(kf_archive *a) {
    unpacker u = {.a = a, .tar = a->lib.archive_read_new(), .path = a->path};
    u.root = open(a->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (u.tar && u.root >= 0) {
        unpack(&u);
    } else {
        cannot_write(&u);
    }
    if (u.root >= 0) close(u.root);
    a->lib.archive_read_free(u.tar);
}
