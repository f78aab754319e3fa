"""The other end of preload.c: it gives out memory files, and passes their ioctls to the driver.

A request is the key, a memory file's inode, a call and its argument. A reply is an errno, then the argument as the
call leaves it. Before that the server may ask to read or write the caller's memory, as a kernel would.
The socket lies in a folder of the user's own, and only the command's environment has the key.
"""

import errno
import fcntl
import hmac
import mmap
import os
import selectors
import socket
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anetools.driver.abi1 import Abi1File
from anetools.driver.abi2 import Abi2File
from anetools.driver.abi3 import Abi3File
from anetools.driver.driver import Driver, DriverFile, UserMemory
from anetools.specs import driver
from anetools.specs.driver import abi3

KEY_SIZE = 32
FILES: dict[int, type[DriverFile]] = {1: Abi1File, 2: Abi2File, 3: Abi3File}
_REQUEST, _REPLY, _STATUS = struct.Struct(f"={KEY_SIZE}sQQ"), struct.Struct("=iIQQ"), struct.Struct("=i")
_DONE, _READ, _WRITE = range(3)  # the kinds of reply
_CHUNK = 1 << 16
_OPEN_CALL, _MMAP_CALL = 0, 1
_OPEN_ARGUMENT, _MMAP_ARGUMENT, _CREDENTIALS = struct.Struct("=Q"), struct.Struct("=4Q"), struct.Struct("=iII")
_MAX_REQUEST_BYTES = _REQUEST.size + (1 << 14)
_FILE_SIZE = 1 << 46  # by which preload.c knows the file; it is sparse
_KEPT_AFTER_FREE = 64 << 20  # bytes, for clients that read a mapping after BO_FREE
_POLL_SECONDS = 0.02


class MemoryFile:
    """What a client has in place of the node: each buffer's bytes, where `mmap` is sent to find them."""

    def __init__(self) -> None:
        self._fd = os.memfd_create("accel0", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(self._fd, _FILE_SIZE)
        fcntl.fcntl(self._fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        self.inode = os.fstat(self._fd).st_ino
        self._freed: deque[tuple[int, int]] = deque()
        self._freed_size = 0

    def open_for_client(self, access_mode: int) -> int:
        """Its lock lasts until the last descriptor and the last mapping are gone, as a DRM file does."""
        fd = os.open(f"/proc/self/fd/{self._fd}", access_mode & os.O_ACCMODE)
        fcntl.flock(fd, fcntl.LOCK_SH)
        return fd

    def is_abandoned(self) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def map(self, offset: int, size: int) -> mmap.mmap:
        if offset + size > _FILE_SIZE:
            raise MemoryError
        return mmap.mmap(self._fd, size, offset=offset)

    def discard(self, offset: int, size: int) -> None:
        self._freed.append((offset, size))
        self._freed_size += size
        while self._freed_size > _KEPT_AFTER_FREE:
            offset, size = self._freed.popleft()
            self._freed_size -= size
            with self.map(offset, size) as pages:
                pages.madvise(mmap.MADV_REMOVE)

    def close(self) -> None:
        os.close(self._fd)


class _Caller(UserMemory):
    """Its library copies the bytes through the socket, and so the kernel checks each pointer."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def read(self, address: int, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            length = min(size - len(data), _CHUNK)
            self._connection.send(_REPLY.pack(0, _READ, (address + len(data)) % (1 << 64), length))
            answer = self._connection.recv(_STATUS.size + length)
            if len(answer) < _STATUS.size + length:
                return super().read(address, size)
            data += answer[_STATUS.size :]
        return bytes(data)

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK):
            chunk = data[at : at + _CHUNK]
            self._connection.send(_REPLY.pack(0, _WRITE, (address + at) % (1 << 64), len(chunk)))
            self._connection.send(chunk)
            if self._connection.recv(_STATUS.size) != _STATUS.pack(0):
                super().write(address, data)


class Server:
    def __init__(self, path: Path, key: str, owner: Driver, failed: Callable[[OSError], None]) -> None:
        """`failed` is told of each call that gets an errno."""
        self._key, self._driver, self._failed = key.encode(), owner, failed
        self._files: dict[int, tuple[MemoryFile, DriverFile]] = {}  # by inode
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(path))
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ, self._listener)

    def serve_while(self, is_running: Callable[[], bool]) -> None:
        """One request at a time, as the driver does."""
        while is_running():
            for ready, _ in self._selector.select(_POLL_SECONDS):
                if ready.data is self._listener:
                    connection, _ = self._listener.accept()
                    self._selector.register(connection, selectors.EVENT_READ, connection)
                    continue
                self._selector.unregister(ready.data)
                with ready.data as connection, suppress(ConnectionError):  # the client may be gone
                    self._answer(connection)

    def close(self) -> None:
        for each in self._selector.get_map().values():
            each.data.close()
        self._selector.close()
        for memory, file in self._files.values():
            file.release()
            memory.close()

    def _answer(self, connection: socket.socket) -> None:
        message = connection.recv(_MAX_REQUEST_BYTES)
        if len(message) < _REQUEST.size or not self._is_command(connection, message[:KEY_SIZE]):
            return
        (_, inode, call), argument = _REQUEST.unpack_from(message), message[_REQUEST.size :]
        fds, error, result = [], 0, b""
        try:
            if call in (_OPEN_CALL, driver.BO_INIT.number, abi3.H16_LOAD.number) or self._driver.is_wedged:
                self._release_abandoned()
            if call == _OPEN_CALL and len(argument) == _OPEN_ARGUMENT.size:
                fds.append(self._open(*_OPEN_ARGUMENT.unpack(argument)))
            else:
                result = self._call(inode, call, argument, _Caller(connection))
        except OSError as failure:
            error = failure.errno or errno.EIO
            self._failed(failure)
        try:
            socket.send_fds(connection, [_REPLY.pack(error, _DONE, 0, 0), result], fds)
        finally:
            for fd in fds:
                os.close(fd)

    def _is_command(self, connection: socket.socket, key: bytes) -> bool:
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, user, _ = _CREDENTIALS.unpack(peer)
        return user == os.geteuid() and hmac.compare_digest(key, self._key)

    def _open(self, access_mode: int) -> int:
        memory = MemoryFile()
        self._files[memory.inode] = memory, FILES[self._driver.abi](self._driver, memory)
        return memory.open_for_client(access_mode)

    def _call(self, inode: int, call: int, argument: bytes, caller: UserMemory) -> bytes:
        if inode not in self._files:
            raise OSError(errno.ENODEV, "found a descriptor that another `ane device` gave out")
        _, file = self._files[inode]
        if call != _MMAP_CALL or len(argument) != _MMAP_ARGUMENT.size:
            return file.ioctl(call, argument, caller)
        offset, size, flags, protection = _MMAP_ARGUMENT.unpack(argument)
        if not flags & mmap.MAP_SHARED:
            raise OSError(errno.EINVAL, "mmap: found a private mapping, expected MAP_SHARED")
        place = file.mapped(offset, size, bool(protection & mmap.PROT_WRITE)).place
        return _MMAP_ARGUMENT.pack(place, size, flags, protection)

    def _release_abandoned(self) -> None:
        for inode, (memory, file) in list(self._files.items()):
            if memory.is_abandoned():
                file.release()
                memory.close()
                del self._files[inode]
