"""Run a command against the emulated device."""

import errno
import resource
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.driver import preload
from anetools.driver.driver import Driver
from anetools.driver.recording import Recorder
from anetools.driver.server import KEY_SIZE, Server
from anetools.driver.submissions import Notice, Submitter

_MAX_FOLDER_LENGTH = 70  # a socket's whole path has at most 107 bytes
_KILLED = 128  # plus the signal's number, as a shell reports it


class Outcome(NamedTuple):
    status: int
    findings: int
    unrecorded: int  # submissions


class _Log:
    """Says each thing once, since a client may submit in a loop, and counts every finding."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._said = say, set[str]()
        self.findings = 0

    def notice(self, notice: Notice) -> None:
        self.findings += notice.is_finding
        self._once(f"{'finding' if notice.is_finding else 'note'}: submission {notice.submission}", notice.text)

    def failure(self, error: OSError) -> None:
        """A client sees any other errno on a device too, and may be testing for it."""
        self.findings += error.errno == errno.EOPNOTSUPP
        name = "EOPNOTSUPP" if error.errno == errno.EOPNOTSUPP else errno.errorcode.get(error.errno or 0, "EIO")
        self._once(name, error.strerror or str(error))

    def _once(self, prefix: str, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(f"{prefix}: {text}")


def run_command(
    command: Sequence[str], say: Callable[[str], None], generation: str, record: Path | None, **options: bool
) -> Outcome:
    """`say` gets what a device could not tell. The device is gone when the command ends. `options` are `Driver`'s."""
    log, recorder = _Log(say), Recorder(record) if record else None
    driver = Driver(Submitter(log.notice, recorder.watching if recorder else None), generation, **options)
    with _private_folder() as name:
        socket, key = Path(name) / "socket", secrets.token_hex(KEY_SIZE // 2)
        preload.make_node_folder(Path(name))
        environment = preload.environment(preload.library(Path(name)), socket, key)
        with closing(Server(socket, key, driver, log.failure)) as server, _started(command, environment) as child:
            _allow_many_buffers()
            server.serve_while(lambda: child.poll() is None)
    status = child.returncode if child.returncode >= 0 else _KILLED - child.returncode
    return Outcome(status, log.findings, recorder.lost if recorder else 0)


def _private_folder() -> "tempfile.TemporaryDirectory[str]":
    parent = Path(tempfile.gettempdir())
    is_usable = len(bytes(parent)) <= _MAX_FOLDER_LENGTH and preload.is_listable(parent)
    return tempfile.TemporaryDirectory(prefix="ane-device-", dir=parent if is_usable else "/tmp")


@contextmanager
def _started(command: Sequence[str], environment: dict[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """A signal to stop goes to the command, which keeps its device for as long as it takes to end."""
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise AneError(f"{command[0]}: cannot run it: {error.strerror or error}") from None

    def forward(number: int, _: object) -> None:
        is_from_terminal = number == signal.SIGINT and (sys.stdin.isatty() or sys.stderr.isatty())
        if not is_from_terminal:  # a terminal has sent it to the command too
            child.send_signal(number)

    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = {each: signal.signal(each, forward) for each in stops}
    try:
        yield child
    finally:
        child.kill()  # only after a failure of ours is it still running
        child.wait()
        for each, handler in previous.items():
            signal.signal(each, handler)


def _allow_many_buffers() -> None:
    """Each mapping of ours holds a descriptor. The command has started, and keeps the user's limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
