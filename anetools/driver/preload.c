/* Preloaded into the command of `ane device`, to put the driver emulator at /dev/accel/accel0.
 *
 * Opening the node gives a memory file, which holds the buffers that a client maps. The driver's ioctls on that
 * file go to the emulator, over the socket that server.py describes. Every other call passes through.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* these would rename or inline the functions that are defined here */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <gnu/lib-names.h>
#endif

_Static_assert(sizeof(void *) == 8, "the driver's structures are those of a 64-bit system");

#define FOLDER "/dev/accel"
#define NAME "accel0"
#define ACCEL_MAJOR 261
#define NODE_TWIN "/dev/null"   /* another character device that anyone may read and write */
#define FILE_SIZE (1LL << 46)   /* marks a memory file as the device, in whichever process inherits it */
#define KEY_SIZE 32
#define DRM_TYPE 'd'
#define OPEN_CALL 0u
#define MMAP_CALL 1u

/* The function of the same name that this library hides. */
#define NEXT(name)                                                \
    ({                                                            \
        static __typeof__(&name) next;                            \
        next ? next : (next = dlsym(RTLD_NEXT, #name));           \
    })

struct request {
    char key[KEY_SIZE];
    uint64_t file; /* the memory file's inode */
    uint64_t call; /* an ioctl's number, or one of the two calls above */
};

struct reply {
    int32_t error;
    enum { DONE, READ, WRITE } kind; /* the last two ask for a copy, and another reply follows */
    uint64_t address, size;
};

static struct sockaddr_un server = {.sun_family = AF_UNIX};
static char key[KEY_SIZE];
static char folder_twin[sizeof server.sun_path]; /* beside the socket, with one entry */
static __typeof__(&mmap) next_mmap;

/* The environment is read at once, since the command may clear it later. */
__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("ANE_DEVICE_SOCKET"), *secret = getenv("ANE_DEVICE_KEY");
    if (path && secret && strlen(path) < sizeof server.sun_path && strlen(secret) == KEY_SIZE) {
        strcpy(server.sun_path, path);
        memcpy(key, secret, KEY_SIZE);
        const char *slash = strrchr(path, '/');
        snprintf(folder_twin, sizeof folder_twin, "%.*s/accel", slash ? (int)(slash - path) : 0, path);
    }
    next_mmap = NEXT(mmap);
}

static int fail(int error)
{
    errno = error;
    return -1;
}

/* The driver's copy_from_user or copy_to_user. The bytes go through the socket, which fails on a bad pointer. */
static int copy(int channel, const struct reply *asked)
{
    int32_t error = 0;
    struct iovec parts[] = {{&error, sizeof error}, {(void *)asked->address, asked->size}};
    struct msghdr answer = {.msg_iov = parts, .msg_iovlen = 2};
    if (asked->kind == READ && TEMP_FAILURE_RETRY(sendmsg(channel, &answer, MSG_NOSIGNAL)) >= 0)
        return 0;
    if (asked->kind == READ || TEMP_FAILURE_RETRY(recv(channel, parts[1].iov_base, asked->size, 0)) < 0)
        error = EFAULT;
    return TEMP_FAILURE_RETRY(send(channel, &error, sizeof error, MSG_NOSIGNAL)) < 0 ? ENODEV : 0;
}

/* One request on a connection of its own, so that threads and forks share nothing. Returns 0 or an errno. */
static int exchange(int channel, struct request *request, struct iovec argument, struct iovec result, int *received)
{
    while (connect(channel, (struct sockaddr *)&server, sizeof server) < 0)
        if (errno != EINTR)
            return ENODEV;
    struct iovec sent[] = {{request, sizeof *request}, argument};
    if (TEMP_FAILURE_RETRY(sendmsg(channel, &(struct msghdr){.msg_iov = sent, .msg_iovlen = 2}, MSG_NOSIGNAL)) < 0)
        return errno == EFAULT ? EFAULT : ENODEV;

    struct reply head;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec parts[] = {{&head, sizeof head}, result};
    struct msghdr reply;
    do {
        reply = (struct msghdr){.msg_iov = parts, .msg_iovlen = 2, .msg_control = &control, .msg_controllen = sizeof control};
        ssize_t size = TEMP_FAILURE_RETRY(recvmsg(channel, &reply, MSG_CMSG_CLOEXEC));
        if (size < (ssize_t)sizeof head)
            return size < 0 && errno == EFAULT ? EFAULT : ENODEV;
        if (head.kind != DONE && copy(channel, &head))
            return ENODEV;
    } while (head.kind != DONE);
    if (received && !head.error) {
        if (!CMSG_FIRSTHDR(&reply))
            return EMFILE;
        memcpy(received, CMSG_DATA(&control.header), sizeof *received);
    }
    return head.error;
}

static int call(uint64_t file, uint64_t number, struct iovec argument, struct iovec result, int *received)
{
    struct request request = {.file = file, .call = number};
    memcpy(request.key, key, KEY_SIZE);
    int before = errno, channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (channel < 0)
        return -1;
    int error = exchange(channel, &request, argument, result, received);
    close(channel);
    errno = before;
    return error ? fail(error) : 0;
}

/* Telling our paths and descriptors from others. These ask the kernel itself, since `fstat` is ours. */

static int is_twin_folder(int fd)
{
    struct stat found, twin;
    int before = errno;
    int is_same = !syscall(SYS_fstat, fd, &found) && !syscall(SYS_newfstatat, AT_FDCWD, folder_twin, &twin, 0) &&
                  found.st_dev == twin.st_dev && found.st_ino == twin.st_ino;
    errno = before;
    return is_same;
}

/* What follows /dev/accel and its slashes in a path; NULL for any other path. */
static const char *in_folder(const char *path)
{
    const char *volatile checked = path; /* the headers promise that it is not null, and callers break the promise */
    if (!server.sun_path[0] || !checked || strncmp(checked, FOLDER, strlen(FOLDER)))
        return NULL;
    const char *rest = checked + strlen(FOLDER);
    return *rest && *rest != '/' ? NULL : rest + strspn(rest, "/");
}

static int is_node(int folder, const char *path)
{
    const char *volatile checked = path;
    const char *name = in_folder(path);
    return name ? !strcmp(name, NAME) : checked && !strcmp(checked, NAME) && is_twin_folder(folder);
}

static const char *twin_of(const char *path)
{
    const char *name = in_folder(path);
    return name && !*name ? folder_twin : path;
}

/* The inode of an open device, or 0 for any other descriptor. */
static uint64_t device_file(int fd)
{
    struct stat status;
    int before = errno;
    int is_open = server.sun_path[0] && !syscall(SYS_fstat, fd, &status);
    errno = before;
    return is_open && status.st_size == FILE_SIZE && !status.st_nlink ? status.st_ino : 0;
}

/* Opening, in all its forms */

static int open_node(int flags)
{
    int received;
    if (flags & O_DIRECTORY)
        return fail(ENOTDIR);
    if ((flags & O_CREAT) && (flags & O_EXCL))
        return fail(EEXIST);
    uint64_t access_mode = flags & O_ACCMODE;
    if (call(0, OPEN_CALL, (struct iovec){&access_mode, sizeof access_mode}, (struct iovec){0}, &received) < 0)
        return -1;
    /* `open` gives the lowest free descriptor, which the socket held just now. */
    int lowest = fcntl(received, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
    close(received);
    return lowest;
}

#define READ_MODE(last)                                          \
    mode_t mode = 0;                                             \
    if ((last & O_CREAT) || (last & O_TMPFILE) == O_TMPFILE) {   \
        va_list rest;                                            \
        va_start(rest, last);                                    \
        mode = va_arg(rest, mode_t);                             \
        va_end(rest);                                            \
    }

#define OPEN(name)                                                                                     \
    int name(const char *path, int flags, ...)                                                         \
    {                                                                                                  \
        READ_MODE(flags)                                                                               \
        return is_node(AT_FDCWD, path) ? open_node(flags) : NEXT(name)(twin_of(path), flags, mode);    \
    }
#define OPENAT(name)                                                                                   \
    int name(int at, const char *path, int flags, ...)                                                 \
    {                                                                                                  \
        READ_MODE(flags)                                                                               \
        return is_node(at, path) ? open_node(flags) : NEXT(name)(at, twin_of(path), flags, mode);      \
    }
/* What _FORTIFY_SOURCE calls. */
#define OPEN_2(name)                                                                                   \
    int name(const char *path, int flags) { return openat(AT_FDCWD, path, flags); }
#define OPENAT_2(name)                                                                                 \
    int name(int at, const char *path, int flags) { return openat(at, path, flags); }
#define CREAT(name)                                                                                    \
    int name(const char *path, mode_t mode) { return is_node(AT_FDCWD, path) ? open_node(O_WRONLY) : NEXT(name)(path, mode); }
#define FOPEN(name)                                                                                    \
    FILE *name(const char *path, const char *mode)                                                     \
    {                                                                                                  \
        return is_node(AT_FDCWD, path) ? fopen_node(mode) : NEXT(name)(path, mode);                    \
    }

static FILE *fopen_node(const char *mode)
{
    int access_mode = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    int fd = open_node(access_mode | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && !stream)
        close(fd);
    return stream;
}

/* Asking whether the node exists, and what it is */

#define ASKS_FOR(result, name, at, parameters, arguments)     \
    result name parameters                                    \
    {                                                         \
        path = is_node(at, path) ? NODE_TWIN : twin_of(path); \
        return NEXT(name) arguments;                          \
    }
#define ASKS(...) ASKS_FOR(int, __VA_ARGS__)

static int is_node_or_open(int at, const char *path)
{
    const char *volatile checked = path;
    return checked && *checked ? is_node(at, path) : device_file(at) != 0;
}

#define STAT_AT(name, parameters, arguments, marked)          \
    int name parameters                                       \
    {                                                         \
        int is_ours = is_node_or_open(at, path);              \
        path = is_ours ? NODE_TWIN : twin_of(path);           \
        int result = NEXT(name) arguments;                    \
        if (is_ours && !result)                               \
            marked;                                           \
        return result;                                        \
    }
#define MARKED status->st_rdev = makedev(ACCEL_MAJOR, 0)
#ifdef _STAT_VER /* before glibc 2.33, `stat` and its kin are inline calls of these */
#define STATS(n)                                                                                                    \
    STAT_AT(__fxstatat##n, (int version, int at, const char *path, struct stat##n *status, int flags),              \
            (version, at, path, status, flags), MARKED)                                                             \
    int __xstat##n(int v, const char *path, struct stat##n *to) { return __fxstatat##n(v, AT_FDCWD, path, to, 0); } \
    int __fxstat##n(int v, int fd, struct stat##n *to)                                                              \
    {                                                                                                               \
        return device_file(fd) ? __xstat##n(v, FOLDER "/" NAME, to) : NEXT(__fxstat##n)(v, fd, to);                 \
    }
#else
#define STATS(n)                                                                                                    \
    STAT_AT(fstatat##n, (int at, const char *path, struct stat##n *status, int flags), (at, path, status, flags),   \
            MARKED)                                                                                                 \
    int stat##n(const char *path, struct stat##n *to)                                                               \
    {                                                                                                               \
        return in_folder(path) ? fstatat##n(AT_FDCWD, path, to, 0) : NEXT(stat##n)(path, to);                       \
    }                                                                                                               \
    int lstat##n(const char *path, struct stat##n *to)                                                              \
    {                                                                                                               \
        return in_folder(path) ? fstatat##n(AT_FDCWD, path, to, AT_SYMLINK_NOFOLLOW) : NEXT(lstat##n)(path, to);    \
    }                                                                                                               \
    int fstat##n(int fd, struct stat##n *to)                                                                        \
    {                                                                                                               \
        return device_file(fd) ? stat##n(FOLDER "/" NAME, to) : NEXT(fstat##n)(fd, to);                             \
    }
#endif

/* Listing its folder. The C library's own `scandir` and `glob` would go round our `opendir`. */
#define LISTS(n)                                                                                                    \
    struct dirent##n *readdir##n(DIR *folder)                                                                       \
    {                                                                                                               \
        struct dirent##n *entry = NEXT(readdir##n)(folder);                                                         \
        if (entry && is_node(dirfd(folder), entry->d_name))                                                         \
            entry->d_type = DT_CHR;                                                                                 \
        return entry;                                                                                               \
    }                                                                                                               \
    ASKS(scandir##n, AT_FDCWD,                                                                                      \
         (const char *path, struct dirent##n ***names, int (*filter)(const struct dirent##n *),                     \
          int (*order)(const struct dirent##n **, const struct dirent##n **)),                                      \
         (path, names, filter, order))
#define GLOB(n)                                                                                                     \
    int glob##n(const char *pattern, int flags, int (*failed)(const char *, int), glob##n##_t *found)               \
    {                                                                                                               \
        if (in_folder(pattern) && !(flags & GLOB_ALTDIRFUNC)) {                                                     \
            flags |= GLOB_ALTDIRFUNC;                                                                               \
            found->gl_opendir = (void *)opendir, found->gl_closedir = (void *)closedir;                             \
            found->gl_readdir = (void *)readdir##n, found->gl_stat = found->gl_lstat = stat##n;                     \
        }                                                                                                           \
        return NEXT(glob##n)(pattern, flags, failed, found);                                                        \
    }

OPEN(open) OPENAT(openat) CREAT(creat) FOPEN(fopen) STATS() LISTS()
ASKS(access, AT_FDCWD, (const char *path, int mode), (path, mode))
ASKS(eaccess, AT_FDCWD, (const char *path, int mode), (path, mode))
ASKS(euidaccess, AT_FDCWD, (const char *path, int mode), (path, mode))
ASKS(faccessat, at, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
ASKS_FOR(DIR *, opendir, AT_FDCWD, (const char *path), (path))
ASKS_FOR(ssize_t, getxattr, AT_FDCWD, (const char *path, const char *name, void *to, size_t n), (path, name, to, n))
ASKS_FOR(ssize_t, lgetxattr, AT_FDCWD, (const char *path, const char *name, void *to, size_t n), (path, name, to, n))
#ifdef __GLIBC__
OPEN(open64) OPENAT(openat64) CREAT(creat64) FOPEN(fopen64) STATS(64) LISTS(64) GLOB() GLOB(64)
OPEN_2(__open_2) OPEN_2(__open64_2) OPENAT_2(__openat_2) OPENAT_2(__openat64_2)
#endif
#ifdef STATX_TYPE
STAT_AT(statx, (int at, const char *path, int flags, unsigned mask, struct statx *status),
        (at, path, flags, mask, status), (status->stx_rdev_major = ACCEL_MAJOR, status->stx_rdev_minor = 0))
#endif

#ifdef __GLIBC__
/* Loading libc by name, as ctypes.CDLL does, would go round this library. Our own handle finds libc's symbols too. */

__attribute__((noinline)) static const char *instead_of_libc(const char *path)
{
    const char *slash = path ? strrchr(path, '/') : NULL;
    Dl_info own;
    if (!path || strcmp(slash ? slash + 1 : path, LIBC_SO) || !dladdr(&server, &own))
        return path;
    return own.dli_fname;
}

/* It must end in a jump, since the next dlopen tells from the return address whose search path to use. */
void *dlopen(const char *path, int flags) { return NEXT(dlopen)(instead_of_libc(path), flags); }
#endif

/* Calls on the open device */

#ifdef __GLIBC__
int ioctl(int fd, unsigned long request, ...)
#else
int ioctl(int fd, int request, ...)
#endif
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    uint32_t number = request;
    uint64_t file = (number >> 8 & 0xff) == DRM_TYPE ? device_file(fd) : 0;
    if (!file)
        return NEXT(ioctl)(fd, request, argument);
    struct iovec bytes = {argument, number >> 16 & 0x3fff};
    return call(file, number, bytes, bytes, NULL);
}

/* The memory file does the mapping. The driver says whether it would allow it, and where the buffer lies. */
void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    uint64_t file = flags & MAP_ANONYMOUS ? 0 : device_file(fd), range[] = {offset, length, flags, protection};
    struct iovec bytes = {range, sizeof range};
    if (file && call(file, MMAP_CALL, bytes, bytes, NULL) < 0)
        return MAP_FAILED;
    offset = range[0];
    if (!next_mmap) /* an allocator maps memory before `start` has run, and dlsym would call it back */
        return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
    return next_mmap(address, length, protection, flags, fd, offset);
}

#ifdef __GLIBC__
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
#endif
