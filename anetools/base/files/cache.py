"""Where machine code is cached. Whatever lies there is run, so nobody else may be able to put it there."""

import os
import stat
from pathlib import Path


def code_folder(*names: str, home: str | None = None) -> Path | None:
    """Our folder in the user's cache, or in `home`. None if it cannot be made, or others could change or swap it."""
    folder = Path(home or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "anetools", *names)
    if not folder.is_absolute():
        return None
    try:
        for each in *reversed(folder.parents), folder:  # `parents=True` would leave their modes to the umask
            each.mkdir(0o755, exist_ok=True)
        folder = folder.resolve()
        is_private = is_trusted(folder) and all(is_trusted(each, is_above=True) for each in folder.parents)
    except OSError:
        return None
    return folder if is_private else None


def is_trusted(path: Path, is_above: bool = False) -> bool:
    """Whether only the user and root can write to it. In a sticky folder, such as /tmp, others cannot rename ours."""
    status = path.lstat()
    if os.name != "posix":  # Windows has no modes, and a user's home is private
        return True
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not (is_above and status.st_mode & stat.S_ISVTX)
    return status.st_uid in (os.geteuid(), 0) and not is_shared and not stat.S_ISLNK(status.st_mode)
