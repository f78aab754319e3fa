/* abis.py in C, written from the ABIs' description alone. It takes the same arguments, and prints the same. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef uint32_t u32;
typedef uint64_t u64;
enum {
    VERSION = 0xc0406400, GET_CAPS = 0xc0206440, BO_INIT = 0xc0186441, BO_FREE = 0xc0086442, SUBMIT = 0xc0986443,
    PROG_LOAD = 0xc0206444, PROC_CREATE = 0xc0086445, EXEC = 0xc0206446, H16_LOAD = 0xc0586447, H16_EXEC = 0x40106448,
    GEM_CLOSE = 0x40086409, PAGE = 0x4000,
};
#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define BAD ((void *)8)
/* The call on a copy of its argument, `a`, with one change. */
#define WRONG(name, number, argument, change)  \
    do {                                       \
        __typeof__(argument) a = argument;     \
        change;                                \
        expect(name, ioctl(fd, number, &a));   \
    } while (0)

struct bytes { char *at; u64 size; };
struct buffer { u32 handle, pad; u64 size, offset; };
struct port { u32 bar, id, is_output; u64 size; };
struct pair { u32 first, second; };

static int fd, input_count;
static char *path, *mode;
static struct bytes file, inputs[3];

static int is(const char *name) { return !strcmp(mode, name); }

static void expect(const char *name, long result)
{
    printf("%s: %d\n", name, result < 0 ? errno : 0);
}

static struct bytes contents(const char *name)
{
    FILE *stream = fopen(name, "rb");
    struct bytes data = {calloc(1, 1 << 20), 0};
    data.size = fread(data.at, 1, 1 << 20, stream);
    fclose(stream);
    return data;
}

static char *allocate(u64 size, struct bytes data, u32 *handle)
{
    struct buffer made = {.size = size};
    assert(!ioctl(fd, BO_INIT, &made));
    *handle = made.handle;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, made.offset);
    assert(pages != MAP_FAILED);
    return data.size ? memcpy(pages, data.at, data.size) : pages;
}

/* The generic, operation, procedure and properties sections. */
static void firmware_sections(struct bytes *made, struct port *ports, int count, struct pair constants, u32 tasks, u64 stream)
{
    static u32 procedure[] = {1, 0, 0x18, 0, 0x20, 0, 1, 3, 0, 0, 1, 0, 0xffffffff, 4}, operation[0x410 / 4] = {1};
    static u32 generic[0x400] = {1, 0x10}, properties[10] = {1};
    u32 ids[61] = {0}, *pair = operation + 4;
    ids[constants.first] = constants.second;
    for (int i = 0; i < count; i++) {
        u32 entry[12] = {1, ports[i].id, ports[i].is_output, 0, ports[i].is_output + 1, [8] = ports[i].size, [10] = 0xffff};
        memcpy((char *)generic + 0x208 + 0x30 * i, entry, sizeof entry);
        ids[ports[i].bar] = ports[i].id;
    }
    for (u32 bar = 0; bar < 61; bar++)
        if (ids[bar])
            *pair++ = bar, *pair++ = ids[bar], operation[3]++;
    generic[0x204 / 4] = count, properties[3] = tasks, properties[8] = stream;
    made[0] = (struct bytes){(char *)generic, 0x208 + 0x30 * count};
    made[1] = (struct bytes){(char *)operation, sizeof operation};
    made[2] = (struct bytes){(char *)procedure, sizeof procedure};
    made[3] = (struct bytes){(char *)properties, sizeof properties};
}

static struct bytes abi1(void)
{
    struct { u64 stream; u32 count, first, handles[32], bootstrap, pad; } submit = {
        AT(u64, file.at, 16), AT(u32, file.at, 12), AT(u32, file.at, 8)};
    struct bytes payload = {file.at + 0x1000, file.size - 0x1000}, none = {0}, output = {0};
    for (int bar = 0; bar < 32; bar++) {
        u64 size = AT(u32, file.at, 0x28 + 4 * bar) * PAGE;
        struct bytes data = !bar ? payload : bar >= 5 && bar - 5 < input_count ? inputs[bar - 5] : none;
        char *pages = size ? allocate(size, data, &submit.handles[bar]) : NULL;
        if (bar == 4)
            output = (struct bytes){pages, size};
    }
    allocate(submit.first, (struct bytes){payload.at, submit.first}, &submit.bootstrap)[2] = 0x40;
    if (is("run"))
        assert(!ioctl(fd, SUBMIT, &submit));
    if (is("hang")) {
        expect("hang", ioctl(fd, SUBMIT, &submit));
        expect("submit after", ioctl(fd, SUBMIT, &submit));
        expect("init after", ioctl(fd, BO_INIT, &(struct buffer){.size = 1}));
        expect("free after", ioctl(fd, BO_FREE, &(struct pair){submit.bootstrap}));
    }
    if (is("errors")) {
        WRONG("many tasks", SUBMIT, submit, a.count = 0x10000);
        WRONG("tiny task", SUBMIT, submit, a.first = 2);
        WRONG("odd task", SUBMIT, submit, a.first += 2);
        WRONG("huge task", SUBMIT, submit, a.first = 0x40004);
        WRONG("past its buffer task", SUBMIT, submit, a.first = PAGE + 4);
        expect("empty buffer", ioctl(fd, BO_INIT, &(struct buffer){0}));
        expect("later call", ioctl(fd, PROC_CREATE, &(struct pair){1}));
    }
    return output;
}

static u64 number_after(const char *text, const char *key) { return strtoull(strchr(strstr(text, key), ':') + 1, NULL, 10); }

static struct bytes abi2(void)
{
    char name[256];
    snprintf(name, sizeof name, "%.*s.ports.json", (int)(strrchr(path, '.') - path), path);
    struct port ports[5];
    struct entry { u32 id, handle, type, flags; u64 reserved, size; } entries[5], entry;
    struct bytes made[4], output = {0};
    int count = 0;
    for (char *at = contents(name).at; (at = strstr(at + 1, "\"direction\"")); count++) {
        struct port port = ports[count] = (struct port){number_after(at, "bar_slot"), number_after(at, "buffer_id"),
                                                        strchr(at + 11, '"')[1] == 'o', number_after(at, "tile_bytes")};
        entries[count] = (struct entry){port.id, 0, port.is_output, 0, 0, port.size};
        char *pages = allocate(port.size + PAGE, count < input_count ? inputs[count] : (struct bytes){0}, &entries[count].handle);
        if (port.is_output)
            output = (struct bytes){pages, port.size};
    }
    u64 stream = AT(u64, file.at, 16), constants = AT(u64, file.at, 24);
    firmware_sections(made, ports, count, (struct pair){1, 2}, AT(u32, file.at, 12), stream);
    struct bytes data[] = {made[0], {file.at + file.size - constants, constants}, {file.at + 0x1000, stream}, made[1], made[2], made[3]};
    struct section { u32 id, handle; u64 size, offset; } sections[6], two[2];
    char *stored[6];
    for (int i = 0; i < 6; i++) {
        sections[i] = (struct section){i < 5 ? i + 1 : 7, 0, data[i].size};
        stored[i] = allocate(data[i].size, data[i], &sections[i].handle);
    }
    struct { void *sections, *binds; u32 count, bind_count, program, pad; } load = {sections, calloc(65, 24), 6};
    assert(!ioctl(fd, PROG_LOAD, &load));
    struct pair ids = {load.program};
    assert(!ioctl(fd, PROC_CREATE, &ids));
    struct { struct pair ids; u32 priority, timeout, count, pad; void *entries; } exec = {ids, 2, 30000, count, 0, entries};
    if (is("run")) {
        for (int i = 0; i < 6; i++)
            assert(!ioctl(fd, BO_FREE, &(struct pair){sections[i].handle}));
        assert(!ioctl(fd, EXEC, &exec));
    }
    if (is("hang") || is("refused")) {
        load.count = is("hang") ? 6 : 2;
        expect(mode, is("hang") ? ioctl(fd, EXEC, &exec) : ioctl(fd, PROG_LOAD, &load));
        expect("load after", ioctl(fd, PROG_LOAD, &load));
        expect("create after", ioctl(fd, PROC_CREATE, &ids));
    }
    if (!is("errors"))
        return output;
    expect("empty buffer", ioctl(fd, BO_INIT, &(struct buffer){0}));
    expect("huge buffer", ioctl(fd, BO_INIT, &(struct buffer){.size = 1ull << 40}));
    for (int i = 0; i < 3; i++)
        assert(!ioctl(fd, BO_INIT, &(struct buffer){.size = 1 << 30}));
    expect("all buffers", ioctl(fd, BO_INIT, &(struct buffer){.size = 1 << 30}));
    expect("free unknown", ioctl(fd, BO_FREE, &(struct pair){9999}));
    expect("map unknown", (long)mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 9999 * PAGE));
    expect("map long", (long)mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, fd, sections[0].handle * PAGE));
    expect("submit", ioctl(fd, SUBMIT, (char[152]){0}));
    WRONG("no section", PROG_LOAD, load, a.count = 0);
    WRONG("section twice", PROG_LOAD, load, (two[0] = two[1] = sections[0], a.sections = two, a.count = 2));
    WRONG("section past its buffer", PROG_LOAD, load, (two[0].offset = 4, a.sections = two, a.count = 1));
    WRONG("many binds", PROG_LOAD, load, a.bind_count = 65);
    WRONG("sections pointer", PROG_LOAD, load, a.sections = BAD);
    expect("unknown program", ioctl(fd, PROC_CREATE, &(struct pair){9999}));
    WRONG("no entry", EXEC, exec, a.count = 0);
    WRONG("priority", EXEC, exec, a.priority = 1);
    WRONG("entry handle", EXEC, exec, (entry = entries[0], entry.handle = 9999, a.entries = &entry, a.count = 1));
    WRONG("entry size", EXEC, exec, (entry = entries[0], entry.size += PAGE + 1, a.entries = &entry, a.count = 1));
    WRONG("entries pointer", EXEC, exec, a.entries = BAD);
    for (int loaded = 1; loaded < 249; loaded++)
        stored[1][0]++, assert(!ioctl(fd, PROG_LOAD, &load));
    WRONG("program 250", PROG_LOAD, load, stored[1][0]++);
    WRONG("program 251", PROG_LOAD, load, stored[1][0]++);
    return output;
}

static struct bytes abi3(void)
{
    char *descriptor = NULL, *segments[16], *at = file.at + 32;
    int segment_count = 0, count = 0, surfaces = 0, output = 0;
    for (u32 i = 0; i < AT(u32, file.at, 16); i++, at += AT(u32, at, 4))
        if (AT(u32, at, 0) == 0x19 && AT(u32, at, 4) > 72)
            segments[segment_count++] = at;
        else if (AT(u32, at, 0) == 4 && AT(u32, at, 8) == 4)
            descriptor = at;
    struct port ports[5], scratch = {0};
    struct pair constants = {1, 1007};
    struct bytes made[4], buffers[4], wrong[4];
    u64 stream = 0;
    for (int i = 0, input = 0; i < segment_count; i++) {
        char *name = segments[i] + 8;
        u64 size = AT(u64, segments[i], 112);
        u32 bar = 0, is_output = !strcmp(segments[i] + 72, "__data");
        while (AT(u64, descriptor, 0x10 * (bar + 1)) != AT(u64, segments[i], 104))
            bar++;
        if (!strcmp(name, "__FVMLIB")) {
            buffers[count] = (struct bytes){is_output || input >= input_count ? calloc(1, size) : inputs[input].at, size};
            output = is_output ? count : output;
            ports[count++] = (struct port){bar, is_output ? 4 : 5 + input++, is_output, size};
        }
        stream = strcmp(name, "__TEXT") ? stream : size;
        scratch = strcmp(name, "__DATA") ? scratch : (struct port){3, 0, 0, size};
        constants.first = strcmp(name, "__KERN_0") ? constants.first : bar;
    }
    surfaces = count;
    if (scratch.size)
        scratch.id = 4 + surfaces, ports[count++] = scratch;
    firmware_sections(made, ports, count, constants, AT(u32, descriptor, 0x830), stream);
    struct section { u32 kind, size; void *at; } sections[4], other[4];
    for (int i = 0; i < 4; i++)
        sections[i] = other[i] = (struct section){i + 1, made[i].size, made[i].at};
    struct { struct bytes file; void *sections; u32 count, flags, surfaces, pad; u64 sizes[4]; u32 directions[4]; } load = {file, sections, 4};
    struct { void *buffers; u32 count, flags; } exec = {buffers, surfaces};
    if (is("errors")) {
        expect("nothing loaded", ioctl(fd, H16_EXEC, &exec));
        WRONG("kind twice", H16_LOAD, load, (other[1].kind = 1, a.sections = other));
        WRONG("short section", H16_LOAD, load, (other[1].kind = 2, other[0].size = 0x24, a.sections = other));
        char *procedure = descriptor + AT(u32, descriptor, 0x848);
        WRONG("other procedure", H16_LOAD, load, *procedure = 'p');
        *procedure = 'm';
        WRONG("file pointer", H16_LOAD, load, a.file.at = BAD);
    }
    assert(!ioctl(fd, H16_LOAD, &load) && load.surfaces == surfaces && load.directions[output] == 2);
    if (is("run"))
        assert(!ioctl(fd, H16_EXEC, &exec));
    if (is("hang"))
        expect("hang", ioctl(fd, H16_EXEC, &exec));
    if (is("errors")) {
        expect("second program", ioctl(fd, H16_LOAD, &load));
        WRONG("few buffers", H16_EXEC, exec, a.count--);
        WRONG("buffer size", H16_EXEC, exec, (a.buffers = memcpy(wrong, buffers, sizeof wrong), wrong[0].size += 2));
        WRONG("buffer pointer", H16_EXEC, exec, (a.buffers = memcpy(wrong, buffers, sizeof wrong), wrong[output].at = BAD));
        WRONG("flags", H16_EXEC, exec, a.flags = 2);
        expect("writable output", (long)mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (output + 1ull) << 32));
    }
    return buffers[output];
}

int main(int count, char **arguments)
{
    path = arguments[1], mode = arguments[2], file = contents(path);
    for (int i = 4; i < count; i++)
        inputs[input_count++] = contents(arguments[i]);

    glob_t found;
    struct dirent *entry, **entries;
    struct stat status;
    assert(!glob("/dev/accel/accel*", 0, NULL, &found) && found.gl_pathc == 1);
    assert(scandir("/dev/accel/", &entries, NULL, alphasort) == 3);
    DIR *folder = opendir("/dev/accel");
    while ((entry = readdir(folder))->d_type != DT_CHR)
        continue;
    fd = openat(dirfd(folder), entry->d_name, O_RDWR);
    assert(!fstat(fd, &status) && S_ISCHR(status.st_mode));

    char name[8] = "";
    struct { int numbers[4]; u64 length; char *name; u64 rest[4]; } version = {.length = sizeof name, .name = name};
    assert(!ioctl(fd, VERSION, &version) && !strcmp(name, "ane"));
    if (is("errors")) {
        u32 caps[8] = {0};
        assert(!ioctl(fd, GET_CAPS, caps));
        printf("caps: %u %u %u %u %u %u\n", caps[1], caps[2], caps[3], caps[4], caps[5], caps[6]);
        expect("caps flags", ioctl(fd, GET_CAPS, (u32[8]){1}));
        expect("core call", ioctl(fd, GEM_CLOSE, (u32[2]){0}));
    }
    int abi = version.numbers[0];
    struct bytes output = abi == 1 ? abi1() : abi == 2 ? abi2() : abi3();
    if (is("run")) {
        FILE *stream = fopen(arguments[3], "wb");
        fwrite(output.at, 1, output.size, stream);
        fclose(stream);
    }
}
