"""Writing files so that a kill or a full disk leaves the old one or the new one, and never half of either."""

import errno
import os
import uuid
from contextlib import suppress
from pathlib import Path

# Some network and FUSE file systems have no `fsync`, above all for directories.
UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)


def write_whole(path: Path, content: bytes | memoryview) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            sync_descriptor(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise


def sync_folder(folder: Path) -> None:
    """A new name is only durable once its folder is. Windows, or a folder that cannot be listed, denies this."""
    with suppress(PermissionError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            sync_descriptor(handle)
        finally:
            os.close(handle)
