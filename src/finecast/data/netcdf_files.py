"""netCDF files that end in a checksum, which is verified before HDF5 parses them. Other readers ignore it."""

import hashlib
import io
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path

import xarray as xr

from finecast.data.durable import write_whole
from finecast.data.hdf5_probe import require_parsable_files
from finecast.messages import IntegrityError

CHECKSUM_MARKER = b"\nfinecast-sha256:"
TRAILER_LENGTH = len(CHECKSUM_MARKER) + 64


def compute_checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def encode_netcdf(data: xr.Dataset | xr.DataTree) -> bytes:
    """Serialise in memory, since HDF5 does not recover from a full disk."""
    # Under a Dask client, xarray would ask the cluster for a lock, which it cannot give for memory.
    with sys.modules["dask"].config.set(scheduler="synchronous") if "distributed" in sys.modules else nullcontext():
        content = data.to_netcdf(engine="h5netcdf")
    return b"".join([content, CHECKSUM_MARKER, compute_checksum(content).encode()])


def write_netcdf(path: Path, data: xr.Dataset | xr.DataTree) -> None:
    write_whole(path, encode_netcdf(data))


def has_trailer(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TRAILER_LENGTH, 0))
        return file.read().startswith(CHECKSUM_MARKER)


def read_netcdf(path: Path, expects_checksum: Callable[[Mapping], bool], is_probed: bool = False) -> xr.DataTree:
    """Load a file, or raise `DataError` if it is corrupt.

    Earlier formats have no checksum, so they are parsed in a subprocess first, unless the caller has done that
    (`is_probed`). `expects_checksum` tells from the root attributes whether such a file has lost its checksum.
    """
    content = path.read_bytes()
    is_checksummed = has_trailer(path)
    if is_checksummed and compute_checksum(memoryview(content)[:-TRAILER_LENGTH]).encode() != content[-64:]:
        raise IntegrityError(f"{path}: the file is corrupt or was modified. Its checksum does not match.")
    if not is_checksummed and not is_probed:
        require_parsable_files([path])
    try:
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    except MemoryError:
        raise
    except Exception as error:
        # HDF5 reports corrupt metadata as any of several exception types.
        raise IntegrityError(f"{path}: this is not a file that finecast saved, or it is corrupt ({error}).") from error
    if not is_checksummed and expects_checksum(tree.attrs):
        raise IntegrityError(f"{path}: the file is corrupt or was modified. Its checksum is missing.")
    return tree
