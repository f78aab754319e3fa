/* Preloaded into the command of `ane device`, to stand in for /dev/accel/accel0.
 *
 * Opening the node gives a memory file, in which each buffer lies at its mmap offset. The driver's ioctls on that
 * file go to the emulator, over the socket that server.py describes. Every other call passes through.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* these would rename or inline the functions that are defined here */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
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
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <gnu/lib-names.h>
#endif

_Static_assert(sizeof(void *) == 8, "the driver's structures are those of a 64-bit system");

#define NODE "/dev/accel/accel0"
#define NODE_TWIN "/dev/null"   /* another character device that anyone may read and write */
#define FILE_SIZE (1LL << 46)   /* marks a memory file as the device, in whichever process inherits it */
#define KEY_SIZE 32
#define DRM_TYPE 'd'
#define DRM_VERSION 0xc0406400u
#define OPEN_CALL 0u
#define MMAP_CALL 1u

/* The function of the same name that this library hides. */
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

struct request {
    char key[KEY_SIZE];
    uint64_t file; /* the memory file's inode */
    uint64_t call; /* an ioctl's number, or one of the two calls above */
};

struct version {
    int32_t numbers[4];
    struct {
        uint64_t length;
        char *text;
    } strings[3];
};

static struct sockaddr_un server = {.sun_family = AF_UNIX};
static char key[KEY_SIZE];
static __typeof__(&mmap) next_mmap;

/* The environment is read at once, since the command may clear it later. */
__attribute__((constructor)) static void start(void)
{
    const char *path = getenv("ANE_DEVICE_SOCKET"), *secret = getenv("ANE_DEVICE_KEY");
    if (path && secret && strlen(path) < sizeof server.sun_path && strlen(secret) == KEY_SIZE) {
        strcpy(server.sun_path, path);
        memcpy(key, secret, KEY_SIZE);
    }
    next_mmap = NEXT(mmap);
}

static int fail(int error)
{
    errno = error;
    return -1;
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

    int32_t error;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec parts[] = {{&error, sizeof error}, result};
    struct msghdr reply = {.msg_iov = parts, .msg_iovlen = 2, .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(channel, &reply, MSG_CMSG_CLOEXEC));
    if (size < (ssize_t)sizeof error)
        return size < 0 && errno == EFAULT ? EFAULT : ENODEV;
    if (received && !error) {
        if (!CMSG_FIRSTHDR(&reply))
            return EMFILE;
        memcpy(received, CMSG_DATA(&control.header), sizeof *received);
    }
    return error;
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

/* Opening, in all its forms */

static int is_node(const char *path)
{
    const char *volatile checked = path; /* the headers promise that it is not null, and callers break the promise */
    return server.sun_path[0] && checked && !strcmp(checked, NODE);
}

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

#define OPEN(name)                                                                       \
    int name(const char *path, int flags, ...)                                           \
    {                                                                                    \
        READ_MODE(flags)                                                                 \
        return is_node(path) ? open_node(flags) : NEXT(name)(path, flags, mode);         \
    }
#define OPENAT(name)                                                                     \
    int name(int folder, const char *path, int flags, ...)                               \
    {                                                                                    \
        READ_MODE(flags)                                                                 \
        return is_node(path) ? open_node(flags) : NEXT(name)(folder, path, flags, mode); \
    }
/* What _FORTIFY_SOURCE calls. */
#define OPEN_2(name)                                                                     \
    int name(const char *path, int flags) { return is_node(path) ? open_node(flags) : NEXT(name)(path, flags); }
#define OPENAT_2(name)                                                                   \
    int name(int folder, const char *path, int flags)                                    \
    {                                                                                    \
        return is_node(path) ? open_node(flags) : NEXT(name)(folder, path, flags);       \
    }
#define CREAT(name)                                                                      \
    int name(const char *path, mode_t mode) { return is_node(path) ? open_node(O_WRONLY) : NEXT(name)(path, mode); }
#define FOPEN(name)                                                                      \
    FILE *name(const char *path, const char *mode) { return is_node(path) ? fopen_node(mode) : NEXT(name)(path, mode); }

static FILE *fopen_node(const char *mode)
{
    int access_mode = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    int fd = open_node(access_mode | (strchr(mode, 'e') ? O_CLOEXEC : 0));
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && !stream)
        close(fd);
    return stream;
}

/* Asking whether the node exists */

#define ASKS_FOR(result, name, parameters, arguments) \
    result name parameters                            \
    {                                                 \
        path = is_node(path) ? NODE_TWIN : path;      \
        return NEXT(name) arguments;                  \
    }
#define ASKS(...) ASKS_FOR(int, __VA_ARGS__)

OPEN(open) OPENAT(openat) CREAT(creat) FOPEN(fopen)
ASKS(access, (const char *path, int mode), (path, mode))
ASKS(eaccess, (const char *path, int mode), (path, mode))
ASKS(euidaccess, (const char *path, int mode), (path, mode))
ASKS(faccessat, (int folder, const char *path, int mode, int flags), (folder, path, mode, flags))
ASKS_FOR(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t size), (path, name, to, size))
ASKS_FOR(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t size), (path, name, to, size))
#ifdef __GLIBC__
OPEN(open64) OPENAT(openat64) CREAT(creat64) FOPEN(fopen64)
OPEN_2(__open_2) OPEN_2(__open64_2) OPENAT_2(__openat_2) OPENAT_2(__openat64_2)
#endif
#ifdef _STAT_VER /* before glibc 2.33, `stat` and its kin are inline calls of these */
ASKS(__xstat, (int version, const char *path, struct stat *status), (version, path, status))
ASKS(__xstat64, (int version, const char *path, struct stat64 *status), (version, path, status))
#else
ASKS(stat, (const char *path, struct stat *status), (path, status))
ASKS(lstat, (const char *path, struct stat *status), (path, status))
ASKS(fstatat, (int folder, const char *path, struct stat *status, int flags), (folder, path, status, flags))
#ifdef __GLIBC__
ASKS(stat64, (const char *path, struct stat64 *status), (path, status))
ASKS(lstat64, (const char *path, struct stat64 *status), (path, status))
ASKS(fstatat64, (int folder, const char *path, struct stat64 *status, int flags), (folder, path, status, flags))
#endif
#endif
#ifdef STATX_TYPE
ASKS(statx, (int folder, const char *path, int flags, unsigned mask, struct statx *status),
     (folder, path, flags, mask, status))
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

/* The inode of an open device, or 0 for any other descriptor. */
static uint64_t device_file(int fd)
{
    struct stat status;
    int before = errno;
    int is_device = server.sun_path[0] && !fstat(fd, &status) && status.st_size == FILE_SIZE && !status.st_nlink;
    errno = before;
    return is_device ? status.st_ino : 0;
}

/* The reply has the true lengths, and then the three strings, which only this side can copy to the caller. */
static int get_version(uint64_t file, struct version *wanted)
{
    struct {
        struct version version;
        char text[192];
    } reply;
    if (call(file, DRM_VERSION, (struct iovec){wanted, sizeof *wanted}, (struct iovec){&reply, sizeof reply}, NULL) < 0)
        return -1;
    const char *text = reply.text;
    for (int i = 0; i < 3; i++) {
        uint64_t length = reply.version.strings[i].length, room = wanted->strings[i].length;
        if (wanted->strings[i].text)
            memcpy(wanted->strings[i].text, text, length < room ? length : room);
        text += length;
    }
    *wanted = reply.version;
    return 0;
}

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
    if (number == DRM_VERSION)
        return get_version(file, argument);
    struct iovec bytes = {argument, number >> 16 & 0x3fff};
    return call(file, number, bytes, bytes, NULL);
}

/* The memory file does the mapping. The driver only says whether it would allow it. */
void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    uint64_t file = flags & MAP_ANONYMOUS ? 0 : device_file(fd), range[] = {offset, length, flags};
    if (file && call(file, MMAP_CALL, (struct iovec){range, sizeof range}, (struct iovec){0}, NULL) < 0)
        return MAP_FAILED;
    if (!next_mmap) /* an allocator maps memory before `start` has run, and dlsym would call it back */
        return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
    return next_mmap(address, length, protection, flags, fd, offset);
}

#ifdef __GLIBC__
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
#endif
