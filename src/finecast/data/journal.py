"""The journal of a batch that is being run: one JSON line for each run, with a checksum."""

import json
import re
import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from finecast.data.batches import FAILED, OK
from finecast.data.durable import sync_descriptor, sync_folder
from finecast.data.results import Result
from finecast.simulation.jobs import Job, Outcome

# The checksum is the first key, and covers the rest of the line. Lines of format 1 have none.
_CHECKSUM_PREFIX = re.compile(r'\{"finecast_crc32": "([0-9a-f]{8})", ')
_RECORD_START = re.compile(r'(?=\{"finecast_crc32": ")')


class Entry(NamedTuple):
    """A job that has ended, and its position among those that were asked for with it."""

    position: int
    job: Job
    outcome: Outcome

    def to_line(self) -> dict[str, Any]:
        result = self.outcome.result
        cost = None if np.isnan(self.outcome.cost) else self.outcome.cost
        line = {"inputs": self.job.inputs, "level": self.job.level, "seed": self.job.seed, "position": self.position}
        line |= {"status": FAILED if result is None else OK, "cause": self.outcome.cause, "cost": cost}
        if result is None:
            return line
        values = np.where(np.isfinite(result.values), result.values, np.array(None)).tolist()
        return line | {"outputs": dict(zip(chain(*result.names), values, strict=True)), "units": result.units}

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Entry:
        result = None
        if line["status"] == OK:
            result = Result((tuple(line["outputs"]),), np.array([*line["outputs"].values()], float), line["units"])
        outcome = Outcome(result, np.nan if line["cost"] is None else line["cost"], line["cause"])
        return cls(line["position"], Job(line["inputs"], line["level"], line["seed"]), outcome)


class Journal:
    """One line for each run, as it finishes. A full disk gets the room of the `reserve`, for the runs under way."""

    def __init__(self, path: Path, reserve: Path) -> None:
        self.path, self.reserve, self.length = path, reserve, 0
        self.file = path.open("xb", buffering=0)
        self.error: OSError | None = None
        sync_folder(path.parent)

    def add(self, entry: Entry) -> None:
        line = encode_entries([entry])
        for _ in range(2):
            try:
                self.file.seek(self.length)
                rest = memoryview(line)
                while rest:
                    rest = rest[self.file.write(rest) :]
                sync_descriptor(self.file.fileno())
                self.length += len(line)
                return
            except OSError as error:
                self.error = error
                self.reserve.unlink(missing_ok=True)

    def close(self) -> None:
        self.file.close()
        if not self.length:
            self.path.unlink(missing_ok=True)


def encode_entries(entries: Iterable[Entry]) -> bytes:
    bodies = (json.dumps(entry.to_line(), allow_nan=False)[1:].encode() for entry in entries)
    return b"".join(b'{"finecast_crc32": "%08x", %s\n' % (zlib.crc32(body), body) for body in bodies)


def decode_entries(content: bytes) -> tuple[list[Entry], list[int]]:
    """Return the intact entries, and the numbers of the corrupt lines.

    A last line with no end was cut short or is still being written, so it is not corrupt.
    """
    entries = []
    corrupt_line_numbers = []
    lines = content.decode("latin-1").split("\n")
    for number, line in enumerate(lines, 1):
        # Corruption of a line end joins two intact records.
        parsed = [_decode_record(record) for record in _RECORD_START.split(line) if record]
        entries += [entry for entry in parsed if entry]
        if None in parsed and number < len(lines):
            corrupt_line_numbers.append(number)
    return entries, corrupt_line_numbers


def _decode_record(record: str) -> Entry | None:
    try:
        line, end = json.JSONDecoder().raw_decode(record)
        prefix = _CHECKSUM_PREFIX.match(record)
        if prefix is None:
            return Entry.from_line(line) if next(iter(line)) == "inputs" else None
        is_intact = zlib.crc32(record[prefix.end() : end].encode("latin-1")) == int(prefix[1], 16)
        return Entry.from_line(line) if is_intact else None
    except ValueError, KeyError, TypeError, AttributeError, StopIteration:
        return None
