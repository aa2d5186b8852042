"""Parsing unverified HDF5 files in a subprocess first, because HDF5 can loop forever or crash on corrupt metadata."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from finecast.messages import IntegrityError

TIMEOUT_SECONDS = 10

# faulthandler's watchdog is a C thread, so it fires while HDF5 holds the interpreter lock.
_PROBE = """
import faulthandler, sys
import h5py

def read_metadata(_, node):
    faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
    dict(node.attrs)
    if isinstance(node, h5py.Dataset) and node.dtype.kind == "O":
        node[()]

for path in sys.stdin.buffer.read().split(b"\\0"):
    if h5py.is_hdf5(path):
        faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
        with h5py.File(path, "r", locking=False) as file:
            read_metadata("", file)
            file.visititems(read_metadata)
    print("parsed", flush=True)
"""


def find_unparsable_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files on which HDF5 fails, crashes or times out. One subprocess serves all the intact files."""
    unparsable_paths: list[Path] = []
    while paths:
        command = [sys.executable, "-P", "-c", _PROBE, str(TIMEOUT_SECONDS)]
        result = subprocess.run(command, input=b"\0".join(map(bytes, paths)), capture_output=True, check=False)
        if b"ModuleNotFoundError" in result.stderr:
            raise RuntimeError(f"{sys.executable} cannot import h5py in a subprocess.")
        parsed_count = result.stdout.count(b"parsed")
        unparsable_paths += paths[parsed_count : parsed_count + 1]
        paths = paths[parsed_count + 1 :]
    return unparsable_paths


def require_parsable_files(paths: Sequence[Path]) -> None:
    for path in find_unparsable_files(paths):
        raise IntegrityError(f"{path}: the netCDF file is corrupt. HDF5 cannot parse it.")
