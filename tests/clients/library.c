/* A client in the manner of libane.
 *
 *   library run FILE.ane OUTPUT INPUT...   tiles dense fp16 inputs, submits, and writes the dense output
 *   library errors FILE.ane HANG.ane       prints the errno of each wrong call
 *   library opens                          prints the driver's version through each way to open the node
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NODE "/dev/accel/accel0"
#define PAGE 0x4000
#define REQUIRE(holds) ((holds) ? (void)0 : (perror(#holds), exit(3)))

struct version { int major, minor, patch; struct { size_t length; char *text; } strings[3]; };
struct bo_init { uint32_t handle, pad; uint64_t size, offset; };
struct bo_free { uint32_t handle, pad; };
struct submit { uint64_t tsk_size; uint32_t td_count, td_size, handles[32], btsp_handle, pad; };
#define VERSION _IOWR('d', 0, struct version)
#define BO_INIT _IOWR('d', 0x41, struct bo_init)
#define BO_FREE _IOWR('d', 0x42, struct bo_free)
#define SUBMIT _IOWR('d', 0x43, struct submit)

struct header {
    uint64_t size;
    uint32_t td_size, td_count;
    uint64_t tsk_size, krn_size;
    uint32_t src_count, dst_count, tiles[32];
    uint64_t nchw[32][6];
};
struct network { struct header header; struct submit request; char *maps[32]; };

static int fd;

static char *allocate(uint64_t size, uint32_t *handle)
{
    struct bo_init request = {.size = size};
    REQUIRE(ioctl(fd, BO_INIT, &request) == 0);
    char *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, request.offset);
    REQUIRE(map != MAP_FAILED);
    *handle = request.handle;
    return map;
}

static struct network load(const char *path)
{
    struct network net = {0};
    struct header *header = &net.header;
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fread(header, sizeof *header, 1, file) == 1);
    net.request = (struct submit){.tsk_size = header->tsk_size, .td_count = header->td_count, .td_size = header->td_size};
    for (int slot = 0; slot < 32; slot++)
        if (header->tiles[slot])
            net.maps[slot] = allocate((uint64_t)header->tiles[slot] * PAGE, &net.request.handles[slot]);
    char *bootstrap = allocate(PAGE, &net.request.btsp_handle);
    REQUIRE(!fseek(file, -(long)header->size, SEEK_END) && fread(net.maps[0], header->size, 1, file) == 1);
    memcpy(bootstrap, net.maps[0], header->td_size);
    bootstrap[2] = 0x40;
    fclose(file);
    return net;
}

static void transfer(struct network *net, int slot, const char *path, int is_output)
{
    uint64_t *nchw = net->header.nchw[slot];
    FILE *file = fopen(path, is_output ? "wb" : "rb");
    for (uint64_t plane = 0; plane < nchw[0] * nchw[1]; plane++)
        for (uint64_t row = 0; row < nchw[2]; row++) {
            char *at = net->maps[slot] + plane * nchw[4] + row * nchw[5];
            REQUIRE((is_output ? fwrite(at, 2, nchw[3], file) : fread(at, 2, nchw[3], file)) == nchw[3]);
        }
    fclose(file);
}

static void show(const char *name, int status)
{
    const char *names[] = {[EINVAL] = "EINVAL", [ENOMEM] = "ENOMEM", [ENOSPC] = "ENOSPC", [ETIMEDOUT] = "ETIMEDOUT"};
    printf("%s: %s\n", name, !status ? "0" : errno <= ETIMEDOUT && names[errno] ? names[errno] : strerror(errno));
}

static void errors(const char *path, const char *hanging)
{
    struct submit good = load(path).request, bad;
    struct bo_init page = {.size = 1};
    REQUIRE(ioctl(fd, BO_INIT, &page) == 0);
    show("init pad", ioctl(fd, BO_INIT, &(struct bo_init){.pad = 1, .size = PAGE}));
    show("init memory", ioctl(fd, BO_INIT, &(struct bo_init){.size = 1ULL << 50}));
    show("init addresses", ioctl(fd, BO_INIT, &(struct bo_init){.size = 0xe0000000}));
    show("free pad", ioctl(fd, BO_FREE, &(struct bo_free){page.handle, 1}));
    show("free handle", ioctl(fd, BO_FREE, &(struct bo_free){99, 0}));
#define SUBMIT_WITH(name, change) (bad = good, change, show("submit " name, ioctl(fd, SUBMIT, &bad)))
    SUBMIT_WITH("pad", bad.pad = 1);
    SUBMIT_WITH("no tsk_size", bad.tsk_size = 0);
    SUBMIT_WITH("no td_count", bad.td_count = 0);
    SUBMIT_WITH("no td_size", bad.td_size = 0);
    SUBMIT_WITH("no btsp_handle", bad.btsp_handle = 0);
    SUBMIT_WITH("no handles[0]", bad.handles[0] = 0);
    SUBMIT_WITH("handles[1]", bad.handles[1] = page.handle);
    SUBMIT_WITH("handle", bad.handles[31] = 99);
    SUBMIT_WITH("btsp_handle", bad.btsp_handle = 99);
    SUBMIT_WITH("tsk_size", (bad.handles[0] = page.handle, bad.tsk_size = PAGE));
    SUBMIT_WITH("hang", bad = load(hanging).request);
    show("mmap offset", mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, page.offset + PAGE * 4096) == MAP_FAILED);
    show("mmap length", mmap(NULL, PAGE + 1, PROT_READ, MAP_SHARED, fd, page.offset) == MAP_FAILED);
    show("ioctl number", ioctl(fd, _IOWR('d', 0x44, struct bo_free), &(struct bo_free){0, 0}));
    show("submit", ioctl(fd, SUBMIT, &good));
}

/* Lengths first, and then the strings; the description gets less room than it needs. */
static void print_version(int opened)
{
    char texts[3][16] = {{0}};
    struct version version = {.major = 7};
    REQUIRE(ioctl(opened, VERSION, &version) == 0);
    version.strings[2].length = 5;
    for (int i = 0; i < 3; i++)
        version.strings[i].text = texts[i];
    REQUIRE(ioctl(opened, VERSION, &version) == 0);
    printf("%d %s %s %s %zu\n", version.major, texts[0], texts[1], texts[2], version.strings[2].length);
}

static void opens(void)
{
    volatile int flags = O_RDWR; /* unknown to the compiler, so that a fortified build calls __open_2 */
    struct stat status;
    REQUIRE(!access(NODE, R_OK | W_OK) && !stat(NODE, &status) && S_ISCHR(status.st_mode));
    REQUIRE(fcntl(fd, F_GETFD) == FD_CLOEXEC && fcntl(open(NODE, O_RDWR), F_GETFD) == 0);
    REQUIRE(ioctl(fd, BO_INIT, NULL) == -1 && errno == EFAULT);
    int opened[] = {
        dup(fd), open(NODE, flags), open64(NODE, flags), openat(AT_FDCWD, NODE, O_RDWR), openat(AT_FDCWD, NODE, flags),
        openat64(AT_FDCWD, NODE, flags), fileno(fopen(NODE, "r+")), fileno(fopen64(NODE, "r+")), creat(NODE, 0),
    };
    for (size_t i = 0; i < sizeof opened / sizeof *opened; i++)
        print_version(opened[i]);
}

int main(int count, char **arguments)
{
    REQUIRE((fd = open(NODE, O_RDWR | O_CLOEXEC)) >= 0);
    if (!strcmp(arguments[1], "opens")) {
        opens();
    } else if (!strcmp(arguments[1], "errors")) {
        errors(arguments[2], arguments[3]);
    } else {
        struct network net = load(arguments[2]);
        for (int i = 4; i < count; i++)
            transfer(&net, net.header.dst_count + i, arguments[i], 0);
        REQUIRE(ioctl(fd, SUBMIT, &net.request) == 0);
        transfer(&net, 4, arguments[3], 1);
        for (int slot = 0; slot < 32; slot++)
            REQUIRE(!net.maps[slot] || !ioctl(fd, BO_FREE, &(struct bo_free){net.request.handles[slot], 0}));
    }
    return close(fd);
}
