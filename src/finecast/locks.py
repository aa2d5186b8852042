"""File locks that the operating system releases when their process ends."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock

# Some network file systems are mounted without `flock`.
UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def hold_lock(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock. Unless `blocking`, raise `TimeoutError` if another holder has it."""
    try:
        holder = FileLock(path).acquire(blocking=blocking)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        holder = SoftFileLock(path.with_name(f"{path.name}.soft")).acquire(blocking=blocking)
    with holder:
        yield


def is_locked(path: Path) -> bool:
    try:
        with hold_lock(path, blocking=False):
            return False
    except TimeoutError:
        return True
