"""The binding's one class. An H13 .ane file goes through the driver, and any other program through `run`."""

import ctypes
import errno
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn
from anetools.base.files.reading import StrPath
from anetools.base.limits import enforce
from anetools.base.tensors import ELEMENT_SIZES, Tensor
from anetools.driver.abi1 import Abi1File
from anetools.driver.driver import Driver
from anetools.driver.submissions import Submitter
from anetools.emulator.inputs import bind_inputs
from anetools.formats.driver import slots
from anetools.formats.driver_binding import libane_faults
from anetools.libane.network import Network, OpenDevice
from anetools.program.buffers import with_inferred_tensors
from anetools.runtime.executable import Program
from anetools.runtime.storage import load
from anetools.specs import driver
from anetools.tools.tracing import run


class DriverError(AneError, RuntimeError):
    """A program that does not load, which scripts catch as a RuntimeError."""


class InputError(AneError, AssertionError):
    """Inputs that the real binding's assertions would stop."""


def _program_at(path: StrPath) -> Program:
    loaded = load(path)
    if not isinstance(loaded, Program):
        raise AneError(f"{path}: found a model, expected a program: compile it with `ane asm --format ane`")
    return loaded


def _nchw(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    return tuple((*tensor.shape, *tensor.strides[1:3]) for tensor in tensors)


class model:
    """Inputs and outputs go in the order of their BARs. `lib_path` is taken and not used: there is no C library."""

    def __init__(self, path: StrPath, dev_id: int = 0, lib_path: StrPath = "/usr/lib/libane_python.so") -> None:
        try:
            if dev_id != 0:
                raise AneError(f"dev_id: found {dev_id}, expected 0, the only device")
            self._program = _program_at(path)
            self._declared = with_inferred_tensors(self._program)
            self.driver = self._load()
            self.outputs = [_output_buffer(tensor) for tensor in self._declared.outputs]
        except (AneError, OSError) as error:
            raise DriverError(f"driver error: {error}") from None
        self.src_nchw, self.dst_nchw = _nchw(self._declared.inputs), _nchw(self._declared.outputs)
        self.src_count, self.dst_count = len(self.src_nchw), len(self.dst_nchw)
        self.handle = id(self)
        self.inputs_pad = [ctypes.c_void_p(0)] * (driver.BARS - self.src_count)
        self.outputs_pad = [ctypes.c_void_p(0)] * (driver.BARS - self.dst_count)
        self._warn_of_binding()

    def predict(self, inarrs: Sequence[ArrayLike]) -> list[Array]:
        """Takes any arrays that `run` takes, where the real binding wants float16 with four axes."""
        names = [tensor.name for tensor in self._declared.inputs]
        if len(inarrs) != len(names):
            raise InputError(f"inputs: found {len(inarrs)} arrays, expected {len(names)}: {', '.join(names)}")
        inputs = dict(zip(names, inarrs, strict=True))
        results = self._submit(self.driver, inputs) if self.driver else run(self._program, inputs).values()
        return [self._result(_stored(result, buffer)) for result, buffer in zip(results, self.outputs, strict=True)]

    def _open(self) -> OpenDevice:
        return Abi1File(Driver(Submitter(lambda notice: warn(notice.text))))

    def _result(self, view: Array) -> Array:
        """A copy, which stays valid after the next call."""
        return view.copy()

    def _load(self) -> Network | None:
        """None for a program that is no file of libane's."""
        if (self._program.form, self._program.generation) != ("ane", "h13"):
            return None
        try:
            data = containers.write(self._program).tobytes()
        except AneError as error:
            warn(f"this runs as in `ane run`, since no file for libane can hold it: {error}")
            return None
        network = Network(self._open(), data)
        # From here on, the tensors are as libane takes them to be.
        tensors = (tensor._replace(dtype="float16") for tensor in slots(self._program).values())
        self._declared = replace(self._declared, tensors=tuple(tensors))
        return network

    def _warn_of_binding(self) -> None:
        for fault in libane_faults(self._program) if self.driver else ():
            warn(f"libane gives another result than `ane run`: {fault.describe()}")

    def _submit(self, network: Network, inputs: dict[str, ArrayLike]) -> list[Array]:
        try:
            network.send(list(bind_inputs(self._declared, inputs).values()))
        except AneError as error:
            raise InputError(str(error)) from None
        self._warn_of_binding()
        try:
            network.execute()
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:
                raise DriverError(error.strerror) from None
            warn(f"{error.strerror}; libane ignores that, and gives what the outputs' buffers held before")
        return network.read()


def _output_buffer(tensor: Tensor) -> "ctypes.Array[ctypes.c_char]":
    size = prod(tensor.shape) * ELEMENT_SIZES.get(tensor.dtype, 2)
    enforce("memory", size, f"bytes of {tensor.name}")
    return ctypes.create_string_buffer(size)


def _stored(result: Array, buffer: "ctypes.Array[ctypes.c_char]") -> Array:
    """A view of the buffer, filled with the result."""
    view = np.frombuffer(memoryview(buffer), result.dtype).reshape(result.shape)
    view[...] = result
    return view
