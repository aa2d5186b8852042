"""Giving PyTensor a cache directory where the home directory is not writable."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def ensure_cache_directory() -> None:
    """Point PyTensor at a temporary directory if it cannot write to its default. Call this before importing it."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    # `Path.expanduser` raises for a user with no home directory.
    default = Path(os.path.expanduser("~/.pytensor"))  # noqa: PTH111
    is_configured = "compiledir" in flags or "PYTENSORRC" in os.environ or default.with_name(".pytensorrc").exists()
    directory = default if default.is_dir() else default.parent
    if "pytensor" in sys.modules or is_configured or (directory.is_dir() and os.access(directory, os.W_OK)):
        return
    temporary_directory = tempfile.mkdtemp(prefix="finecast-pytensor-")
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={temporary_directory}".lstrip(",")
