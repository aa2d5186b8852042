"""Array types and small helpers shared by every layer."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

# Scaled values are held to this step, which is also the least uncertainty claimed anywhere.
RESOLUTION = 2.0**-24


def snap(scaled: Floats) -> Floats:
    """Round off the last bits, so that a change of units sends a sampler down the very same path."""
    return np.round(scaled / RESOLUTION) * RESOLUTION + 0.0


def chunks(total: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def evenly(total: int, most: int) -> Ints:
    """At most `most` indices spread evenly over `range(total)`."""
    count = min(total, most)
    return np.arange(count) * total // max(count, 1)


def stack_padded(arrays: Sequence[NDArray], fill: float = 0) -> NDArray:
    """Stack arrays that differ in shape, filling each out to the largest."""
    shape = np.max([array.shape for array in arrays], axis=0)
    stacked = np.full((len(arrays), *shape), fill, dtype=arrays[0].dtype)
    for slot, array in zip(stacked, arrays, strict=True):
        slot[tuple(slice(size) for size in array.shape)] = array
    return stacked


def digest(*parts: object) -> str:
    """A fingerprint of arrays and plain values."""
    fingerprint = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            fingerprint.update(np.ascontiguousarray(part).tobytes())
            part = part.shape
        fingerprint.update(repr(part).encode())
    return fingerprint.hexdigest()


def hash_rows(values: Floats) -> Ints:
    """Return a hash of each row of a matrix. All NaNs are alike. Saved fits store these, so it must not change."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    column_keys = _mix_bits(np.arange(1, values.shape[1] + 1, dtype=np.uint64))
    return _mix_bits(bits ^ column_keys).sum(axis=1).view(np.int64)


def _mix_bits(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The matrices here are many and small, and threads inside BLAS only fight over them."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield
