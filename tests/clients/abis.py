"""A client of all three ABIs, written from their description alone.

python abis.py FILE run OUTPUT INPUT...    the files are padded buffers
python abis.py FILE errors                 prints the errno of each wrong call
python abis.py FILE refused                the same, for ABI 2 sections that hold no program
python abis.py FILE hang                   the same, for a program that hangs and the calls after it
"""

import ctypes
import hashlib
import json
import mmap
import os
import stat
import sys
from fcntl import ioctl
from pathlib import Path
from struct import pack, unpack, unpack_from

VERSION, GET_CAPS, BO_INIT, BO_FREE, SUBMIT = 0xC0406400, 0xC0206440, 0xC0186441, 0xC0086442, 0xC0986443
PROG_LOAD, PROC_CREATE, EXEC, PROG_LOOKUP = 0xC0206444, 0xC0086445, 0xC0206446, 0xC0186447
H16_LOAD, H16_EXEC, GEM_CLOSE, PAGE = 0xC0586447, 0x40106448, 0x40086409, 0x4000
kept = []


def pointer(data):
    kept.append(ctypes.create_string_buffer(bytes(data), len(data)))
    return ctypes.addressof(kept[-1])


def call(number, layout, *fields):
    return unpack(layout, ioctl(fd, number, pack(layout, *fields)))


def expect(name, function, *arguments, **options):
    try:
        function(*arguments, **options)
        print(f"{name}: 0")
    except OSError as error:
        print(f"{name}: {error.errno}")


def allocate(size, data=b""):
    handle, _, _, offset = call(BO_INIT, "<IIQQ", 0, 0, size, 0)
    pages = mmap.mmap(fd, size, offset=offset)
    pages.write(data)
    return handle, pages


def firmware_sections(buffers, constants, tasks, stream):
    """Buffers are (BAR, id, is output, size). Gives the generic, operation, procedure and properties sections."""
    generic = pack("<II508xI", 1, 0x10, len(buffers))
    generic += b"".join(pack("<III4xI12xQI4x", 1, n, out, out + 1, size, 0xFFFF) for _, n, out, size in buffers)
    pairs = sorted([constants, *((bar, n) for bar, n, _, _ in buffers)])
    operation = pack("<I8xI", 1, len(pairs)) + b"".join(pack("<II", *pair) for pair in pairs)
    procedure = pack("<IIQQ8I", 1, 0, 0x18, 0x20, 1, 3, 0, 0, 1, 0, 0xFFFFFFFF, 4)
    return generic, operation.ljust(0x410, b"\0"), procedure, pack("<I8xI16xQ", 1, tasks, stream)


def abi1():
    size, first, count, stream = unpack_from("<QIIQ", data)
    buffers = {bar: allocate(n * PAGE) for bar, n in enumerate(unpack_from("<32I", data, 0x28)) if n}
    buffers[0][1].write(data[0x1000:])
    bootstrap, task = allocate(first, data[0x1000 : 0x1000 + first])
    task[2] = 0x40
    handles = [buffers[bar][0] if bar in buffers else 0 for bar in range(32)]

    def submit(count=count, first=first):
        call(SUBMIT, "<QII32III", stream, count, first, *handles, bootstrap, 0)

    if mode == "run":
        for bar, values in enumerate(inputs, 5):
            buffers[bar][1].write(values)
        submit()
        return buffers[4][1][:]
    if mode == "hang":
        expect("hang", submit)
        expect("submit after", submit)
        expect("init after", allocate, 1)
        return expect("free after", call, BO_FREE, "<II", bootstrap, 0)
    expect("many tasks", submit, count=0x10000)
    for name, wrong in (("tiny", 2), ("odd", first + 2), ("huge", 0x40004), ("past its buffer", PAGE + 4)):
        expect(f"{name} task", submit, first=wrong)
    expect("empty buffer", allocate, 0)
    return expect("later call", call, PROC_CREATE, "<II", 1, 0)


def abi2():
    size, _, count, stream, constants = unpack_from("<QIIQQ", data)
    ports = json.loads(Path(path).with_suffix(".ports.json").read_text())["ports"]
    listed = [(p["bar_slot"], p["buffer_id"], int(p["direction"] == "output"), p["tile_bytes"]) for p in ports]
    generic, operation, procedure, properties = firmware_sections(listed, (1, 2), count, stream)
    contents = {1: generic, 2: data[-constants:], 3: data[0x1000:][:stream], 4: operation, 5: procedure, 7: properties}
    stored = {number: allocate(len(each), each) for number, each in contents.items()}
    rows = [[number, stored[number][0], len(each), 0] for number, each in contents.items()]
    buffers = [allocate(size + PAGE) for *_, size in listed]
    entries = [[n, handle, out, 0, 0, size] for (_, n, out, size), (handle, _) in zip(listed, buffers, strict=True)]

    def load(rows=rows, binds=0, at=None):
        table = at or pointer(b"".join(pack("<IIQQ", *row) for row in rows))
        return call(PROG_LOAD, "<QQIIII", table, pointer(bytes(24 * 65)), len(rows), binds, 0, 0)[4]

    program = load()
    process = call(PROC_CREATE, "<II", program, 0)[1]

    def execute(entries=entries, priority=2, at=None):
        table = at or pointer(b"".join(pack("<IIIIQQ", *entry) for entry in entries))
        call(EXEC, "<IIIIIIQ", program, process, priority, 30000, len(entries), 0, table)

    if mode == "run":
        for handle, _ in stored.values():
            call(BO_FREE, "<II", handle, 0)
        for (_, pages), values in zip(buffers, inputs, strict=False):
            pages.write(values)
        execute()
        return buffers[len(inputs)][1][:]
    if mode in ("hang", "refused"):
        expect(mode, execute) if mode == "hang" else expect(mode, load, rows[:2])
        expect("load after", load)
        return expect("create after", call, PROC_CREATE, "<II", program, 0)
    key = hashlib.sha256(b"".join(pack("<QQ", n, len(each)) + each for n, each in contents.items())).digest()
    assert load() == program and call(PROG_LOOKUP, "<QIIII", pointer(key), 32, 0, 0, 0)[3:] == (1, program)
    expect("empty buffer", allocate, 0)
    expect("huge buffer", allocate, 1 << 40)
    expect("all buffers", lambda: [call(BO_INIT, "<IIQQ", 0, 0, 1 << 30, 0) for _ in range(4)])
    expect("free unknown", call, BO_FREE, "<II", 9999, 0)
    expect("map unknown", mmap.mmap, fd, PAGE, offset=9999 * PAGE)
    expect("map long", mmap.mmap, fd, 2 * PAGE, offset=rows[0][1] * PAGE)
    expect("submit", call, SUBMIT, "<152x")
    expect("no section", load, [])
    expect("section twice", load, [rows[0], rows[0]])
    expect("section past its buffer", load, [[*rows[0][:3], 4]])
    expect("many binds", load, binds=65)
    expect("sections pointer", load, at=8)
    expect("unknown program", call, PROC_CREATE, "<II", 9999, 0)
    expect("no entry", execute, [])
    expect("priority", execute, priority=1)
    expect("entry handle", execute, [[5, 9999, 0, 0, 0, 1]])
    expect("entry size", execute, [[*entries[0][:5], entries[0][5] + PAGE + 1]])
    expect("entries pointer", execute, at=8)
    for number in range(1, 251):
        stored[2][1][:1] = bytes([(contents[2][0] + number) % 256])
        expect(f"program {number + 1}", load) if number >= 249 else load()
    return None


def abi3():
    at, segments = 32, []
    for _ in range(unpack_from("<I", data, 16)[0]):
        command, size, flavor = unpack_from("<III", data, at)
        if command == 0x19 and size > 72:
            segments.append((data[at + 8 : at + 14], data[at + 72 : at + 78], *unpack_from("<QQ", data, at + 104)))
        elif (command, flavor) == (4, 4):
            bars, count = unpack_from("<" + "Q8x" * 61, data, at + 0x10), unpack_from("<I", data, at + 0x830)[0]
        at += size
    surfaces = [
        (bars.index(at), int(name == b"__data"), size) for kind, name, at, size in segments if kind == b"__FVML"
    ]
    scratch = [(3, 0, size) for kind, _, _, size in segments if kind == b"__DATA"]
    ids = iter(range(5, 9))
    listed = [(bar, 4 if out else next(ids), out, size) for bar, out, size in surfaces + scratch]
    kernel = next((bars.index(at) for kind, _, at, _ in segments if kind == b"__KERN"), 1)
    stream = next(size for kind, _, _, size in segments if kind == b"__TEXT")
    sections = firmware_sections(listed, (kernel, 1007), count, stream)
    rows = [(kind, len(each), pointer(each)) for kind, each in enumerate(sections, 1)]

    def load(file=data, rows=rows, at=None):
        table = pointer(b"".join(pack("<IIQ", *row) for row in rows))
        return call(H16_LOAD, "<QQQIIII4Q4I", at or pointer(file), len(file), table, len(rows), *[0] * 11)

    def execute(buffers, flags=0):
        call(H16_EXEC, "<QII", pointer(b"".join(pack("<QQ", *each) for each in buffers)), len(buffers), flags)

    remaining = iter(inputs)
    buffers = [(pointer((b"" if out else next(remaining, b"")).ljust(n, b"\0")), n) for _, out, n in surfaces]
    if mode == "errors":
        expect("nothing loaded", execute, buffers)
        expect("kind twice", load, rows=[rows[0], *rows[:3]])
        expect("short section", load, rows=[(1, 0x24, rows[0][2]), *rows[1:]])
        expect("other procedure", load, data.replace(b"main\0", b"mine\0"))
        expect("file pointer", load, at=8)
    reply = load()
    assert [(direction - 1, n) for direction, n in zip(reply[11:], reply[7:][: reply[5]], strict=False)] == [
        each[1:] for each in surfaces
    ]
    output = [out for _, out, _ in surfaces].index(1)
    if mode == "run":
        execute(buffers)
        by_copy = ctypes.string_at(*buffers[output])
        maps = [
            mmap.mmap(fd, n, offset=number << 32, prot=1 if out else 3)
            for number, (_, out, n) in enumerate(surfaces, 1)
        ]
        execute([(pointer(bytes(n)), n) for _, n in buffers])
        for pages, buffer in zip(maps, buffers, strict=True):
            if pages is not maps[output]:
                pages.write(ctypes.string_at(*buffer))
        execute([(0, n) for _, n in buffers], 1)
        assert maps[output][:] == by_copy
        return by_copy
    if mode == "hang":
        return expect("hang", execute, buffers)
    expect("second program", load)
    expect("few buffers", execute, buffers[1:])
    expect("buffer size", execute, [(at, n + 2) for at, n in buffers])
    expect("buffer pointer", execute, [(8, n) for _, n in buffers])
    expect("flags", execute, buffers, 2)
    return expect("writable output", mmap.mmap, fd, 1, offset=output + 1 << 32)


path, mode, *files = sys.argv[1:]
data, inputs = Path(path).read_bytes(), [Path(each).read_bytes() for each in files[1:]]
(node,) = Path("/dev/accel").glob("accel*")
fd = os.open(node, os.O_RDWR)
assert stat.S_ISCHR(os.fstat(fd).st_mode) and os.fstat(fd).st_rdev == node.stat().st_rdev
name = pointer(bytes(8))
abi = call(VERSION, "<iii4x6Q", 0, 0, 0, 8, name, 0, 0, 0, 0)[0]
assert ctypes.string_at(name) == b"ane"
if mode == "errors":
    print("caps:", *call(GET_CAPS, "<8I", *[0] * 8)[1:7])
    expect("caps flags", call, GET_CAPS, "<8I", 1, *[0] * 7)
    expect("core call", call, GEM_CLOSE, "<8x")
result = (abi1, abi2, abi3)[abi - 1]()
if mode == "run":
    Path(files[0]).write_bytes(result)
