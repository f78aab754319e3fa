"""The driver's ioctls in one process, and the property that any sequence of them has to keep."""

import errno
import struct

import numpy as np

import anetools
from anetools.driver.abi1 import Abi1File
from anetools.driver.driver import Driver
from anetools.driver.submissions import Submitter
from support.driver_clients import difference_file, header_of, two_step_file

VERSION, BO_INIT, BO_FREE, SUBMIT, PAGE = 0xC0406400, 0xC0186441, 0xC0086442, 0xC0986443, 0x4000
_ERRNOS = {errno.EINVAL, errno.ENOMEM, errno.ENOSPC, errno.ETIMEDOUT, errno.EOPNOTSUPP, errno.ENOTTY}
_STEP = struct.Struct("<BHI")


class Client:
    def __init__(self, driver=None):
        self.notices = []
        self.driver = driver or Driver(Submitter(self.notices.append))
        self.file = Abi1File(self.driver)

    def allocate(self, size):
        """The handle, and the buffer's whole pages."""
        handle, _, _, offset = struct.unpack("<IIQQ", self.file.ioctl(BO_INIT, struct.pack("<IIQQ", 0, 0, size, 0)))
        return handle, np.frombuffer(self.file.map(offset, -(-size // PAGE) * PAGE), np.uint8)

    def free(self, handle):
        self.file.ioctl(BO_FREE, struct.pack("<II", handle, 0))

    def load(self, data):
        """Leaves `request`, `buffers` by slot, and `bootstrap`."""
        header, handles, self.buffers = header_of(data), [0] * 32, {}
        for slot in np.flatnonzero(header.tiles):
            handles[slot], self.buffers[slot] = self.allocate(header.tiles[slot] * PAGE)
        self.buffers[0][: header.size] = np.frombuffer(data[-header.size :], np.uint8)
        first, self.bootstrap = self.allocate(header.td_size)
        self.bootstrap[: header.td_size] = self.buffers[0][: header.td_size]
        self.bootstrap[2] = 0x40
        self.request = struct.pack("<QII32III", header.tsk_size, header.td_count, header.td_size, *handles, first, 0)
        return self

    def submit(self):
        self.file.ioctl(SUBMIT, self.request)

    def halves(self, slot):
        return self.buffers[slot].view(np.float16)


def exercise(data):
    """Edit a sound submission and make calls, as the bytes say. Returns the errnos, with 0 for success.

    A call may only fail with one of the driver's errnos, and one that is refused may change no buffer.
    """
    client = Client().load(two_step_file() if data[:1] < b"\x80" else difference_file())
    request, outcomes = np.frombuffer(bytearray(client.request), "<u4"), []
    words = [request, client.bootstrap.view("<u4")[:160], client.buffers[0].view("<u4")[:400]]
    steps = _STEP.iter_unpack(data[1 : 1 + (len(data) - 1) // _STEP.size * _STEP.size])
    for kind, at, value in [*steps, (7, 0, 0)]:
        kind, is_flip = kind % 8, kind & 8
        if kind < len(words):
            at %= len(words[kind])
            words[kind][at] = words[kind][at] ^ 1 << value % 32 if is_flip else value >> at % 32
            continue
        number, argument = {
            3: (BO_INIT, struct.pack("<IIQQ", 0, at == 1, value << at % 32 >> 16, 0)),
            4: (BO_FREE, struct.pack("<II", value % 8, at == 1)),
            5: (VERSION if is_flip else value, bytes(64 if is_flip else value >> 16 & 0x3FFF)),
        }.get(kind, (SUBMIT, request.tobytes()))
        before = {slot: buffer.copy() for slot, buffer in client.buffers.items()}
        try:
            with anetools.limits(memory=1 << 24, work=10**7, tasks=64):
                client.file.ioctl(number, argument)
            outcomes.append(0)
        except OSError as error:
            assert error.errno in _ERRNOS and error.strerror
            outcomes.append(error.errno)
            if error.errno != errno.EOPNOTSUPP:
                assert all(np.array_equal(before[slot], buffer) for slot, buffer in client.buffers.items())
    client.file.release()
    assert client.driver.allocated == 0
    return outcomes
