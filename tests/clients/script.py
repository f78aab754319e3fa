"""A client in the manner of the published scripts: no library, no version query, and nothing freed.

python script.py CASES.json    runs each case, and prints its output's values
python script.py FILE.ane HANG.ane    prints the errno of each wrong call
"""

import ctypes
import errno
import json
import mmap
import os
import struct
import sys
from fcntl import ioctl

BO_INIT, BO_FREE, SUBMIT, PAGE = 0xC0186441, 0xC0086442, 0xC0986443, 0x4000
u32, u64 = ctypes.c_uint32, ctypes.c_uint64


class Init(ctypes.Structure):
    _fields_ = [("handle", u32), ("pad", u32), ("size", u64), ("offset", u64)]


class Free(ctypes.Structure):
    _fields_ = [("handle", u32), ("pad", u32)]


class Submit(ctypes.Structure):
    _fields_ = [
        *(("tsk_size", u64), ("td_count", u32), ("td_size", u32)),
        *(("handles", u32 * 32), ("btsp_handle", u32), ("pad", u32)),
    ]


def allocate(fd, size, data=b""):
    request = Init(size=size)
    ioctl(fd, BO_INIT, request)
    mapping = mmap.mmap(fd, size, mmap.MAP_SHARED, mmap.PROT_READ | mmap.PROT_WRITE, offset=request.offset)
    mapping.write(data)
    return request.handle, mapping


def load(fd, path, sizes=None, own_bootstrap=False):
    """The request, and each slot's mapping. `sizes` replaces those of the header, and 0 leaves a slot unbound."""
    with open(path, "rb") as file:
        data = file.read()
    size, td_size, td_count, tsk_size = struct.unpack_from("<QIIQ", data)
    payload = bytearray(data[-size:])
    payload[2] = 0x40
    request, mappings = Submit(tsk_size, td_count, td_size), {}
    request.handles[0], commands = allocate(fd, size, payload)
    commands.close()
    request.btsp_handle = allocate(fd, PAGE, payload[:td_size])[0] if own_bootstrap else request.handles[0]
    for slot, pages in enumerate(struct.unpack_from("<29I", data, 0x34), 3):
        if size := (sizes or {}).get(str(slot), pages * PAGE):
            request.handles[slot], mappings[slot] = allocate(fd, size)
    return request, mappings


def run(case):
    """An input is a slot, a stride and values; the output is a stride and a count."""
    fd = os.open("/dev/accel/accel0", os.O_RDWR)
    request, mappings = load(fd, case["file"], case.get("sizes"), case.get("own_bootstrap"))
    request.td_count = case.get("td_count", request.td_count)
    for slot, stride, values in case["inputs"]:
        for at, value in enumerate(values):
            struct.pack_into("<e", mappings[slot], at * stride, value)
    status = ioctl(fd, SUBMIT, request)
    os.close(fd)
    stride, count = case["output"]
    print(json.dumps([status, [struct.unpack_from("<e", mappings[4], at * stride)[0] for at in range(count)]]))


def wrong_calls(path, hanging):
    fd = os.open("/dev/accel/accel0", os.O_RDWR)
    good, mappings = load(fd, path)
    page = Init(size=1)
    ioctl(fd, BO_INIT, page)

    def submit(slot=None, handle=0, **changes):
        request = Submit.from_buffer_copy(good)
        for name, value in changes.items():
            setattr(request, name, value)
        if slot is not None:
            request.handles[slot] = handle
        return lambda: ioctl(fd, SUBMIT, request)

    return {
        "init pad": lambda: ioctl(fd, BO_INIT, Init(pad=1, size=PAGE)),
        "init memory": lambda: ioctl(fd, BO_INIT, Init(size=1 << 50)),
        "init addresses": lambda: ioctl(fd, BO_INIT, Init(size=0xE0000000)),
        "free pad": lambda: ioctl(fd, BO_FREE, Free(page.handle, 1)),
        "free handle": lambda: ioctl(fd, BO_FREE, Free(99)),
        "submit pad": submit(pad=1),
        **{f"submit no {name}": submit(**{name: 0}) for name in ("tsk_size", "td_count", "td_size", "btsp_handle")},
        "submit no handles[0]": submit(0),
        "submit handles[1]": submit(1, page.handle),
        "submit handle": submit(31, 99),
        "submit btsp_handle": submit(btsp_handle=99),
        "submit tsk_size": submit(0, page.handle, tsk_size=PAGE),
        "submit hang": lambda: ioctl(fd, SUBMIT, load(fd, hanging)[0]),
        "mmap offset": lambda: mmap.mmap(fd, PAGE, offset=page.offset + PAGE * 4096),
        "mmap length": lambda: mmap.mmap(fd, PAGE + 1, offset=page.offset),
        "ioctl number": lambda: ioctl(fd, 0xC0086444, Free()),
        "submit": submit(),
    }


if len(sys.argv) == 2:
    with open(sys.argv[1]) as cases:
        for each in json.load(cases):
            run(each)
else:
    for name, call in wrong_calls(*sys.argv[1:]).items():
        try:
            print(f"{name}: {call()}")
        except OSError as error:
            print(f"{name}: {errno.errorcode[error.errno]}")
