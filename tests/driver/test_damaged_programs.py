"""Whatever a client loads through ABI 2 or 3, each call succeeds or gets an errno."""

import ctypes
import errno
import random

import pytest

import anetools
from anetools.driver import client
from anetools.driver.driver import Driver, UserMemory
from anetools.driver.server import FILES
from anetools.driver.submissions import Submitter
from support.handmade import integers


class Damaging(UserMemory):
    """This process's memory, with a word changed in some of the sections and files that are read from it."""

    def __init__(self, rng):
        self.rng = rng

    def damaged(self, data):
        words = [at for at in range(0, min(len(data) - 3, 0x4400), 4) if any(data[at : at + 4])]
        if words and self.rng.random() < (0.9 if len(data) > 0x8000 else 0.2):
            at = self.rng.choice(words)
            flipped = int.from_bytes(data[at : at + 4], "little") ^ 1 << self.rng.randrange(32)
            word = self.rng.choice([0, 1, 0xFFFFFFFF, flipped])
            return data[:at] + word.to_bytes(4, "little") + data[at + 4 :]
        return data

    def read(self, address, size):
        return self.damaged(ctypes.string_at(address, size))

    def write(self, address, data):
        ctypes.memmove(address, data, len(data))

    def array(self, schema, address, length):
        return [dict(each) for each in schema[length].parse(ctypes.string_at(address, length * schema.sizeof()))]


class LocalNode(client.OpenNode):
    def __init__(self, driver, memory):
        self.path, self.file, self.memory, self.errnos = "node", FILES[driver.abi](driver), memory, {0}

    def ioctl(self, number, argument):
        try:
            return self.file.ioctl(number, argument, self.memory) or argument
        except OSError as error:
            self.errnos.add(error.errno)
            raise

    def map(self, offset, size):
        return self.file.map(offset, size)

    def allocate(self, size, data=b""):
        return super().allocate(size, self.memory.damaged(bytes(data)))


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("rounds", [20, pytest.param(1000, marks=pytest.mark.large)])
@pytest.mark.parametrize(("chip", "load"), [("h14", client._load_abi2), ("h16", client._load_abi3)])
def test_a_damaged_program_gets_an_errno(chip, load, rounds):
    net = anetools.Builder(generation=chip)
    x = net.input("x", (1, 4, 4, 32))
    net.output("y", net.add(net.conv(x, integers(4, 4, 3, 3), padding=1), x))
    program, memory, errnos = net.build(), Damaging(random.Random(0)), set()
    for _ in range(rounds):
        node = LocalNode(Driver(Submitter(lambda notice: None), chip), memory)
        try:
            with anetools.limits(memory=1 << 24, work=10**7, tasks=64):
                load(node, program)[1]()
        except client.DeviceError:
            pass
        errnos |= node.errnos
        node.file.release()
    assert (
        {0} < errnos <= {0, errno.EPROTO, errno.ENOEXEC, errno.ENOMEM, errno.ENOSPC, errno.ETIMEDOUT, errno.EOPNOTSUPP}
    )
