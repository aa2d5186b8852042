"""A study's folder. A file of runs has one writer and is never changed once whole.

Its layout and the fields of its files are the format, which docs/studies.md describes.
"""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import xarray as xr

from finecast.data.batches import FORMAT_ATTRIBUTE
from finecast.data.durable import sync_folder, write_whole
from finecast.data.hdf5_probe import find_unparsable_files
from finecast.data.journal import Entry, Journal, decode_entries
from finecast.data.netcdf_files import compute_checksum, encode_netcdf, has_trailer, read_netcdf
from finecast.locks import hold_lock
from finecast.messages import DataError, format_labels

FORMAT_VERSION = 2
DEFINITION, RESERVE, REFUSED = "study.json", ".reserve", "refused"
BACKUP_DIRECTORY = "backup"
LOCK_FILE = ".lock"
RESERVE_BYTES = 2**22
KINDS = ("fit", "match", "posterior", "forecast")
RECOVERY_ADVICE = "To recover every intact run, call fc.Study.open(path, recover=True) or run finecast recover."


class CorruptFileError(DataError):
    """A file of a study that fails its checks."""

    def __init__(self, problem: str) -> None:
        # Unpickling passes the whole message again.
        super().__init__(problem if problem.endswith(RECOVERY_ADVICE) else f"{problem} {RECOVERY_ADVICE}")


def new_name(after: str = "") -> str:
    """Names sort by when they were made, and this one sorts after the one given, whatever the clocks say."""
    moment = time.time_ns() // 1000
    with suppress(ValueError):
        earlier = datetime.strptime(after[:22], "%Y%m%dT%H%M%S.%f").replace(tzinfo=UTC)
        moment = max(moment, round(earlier.timestamp() * 1e6) + 2)
    return f"{datetime.fromtimestamp(moment / 1e6, UTC):%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Folder:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).absolute())

    @property
    def exists(self) -> bool:
        return (self.path / DEFINITION).exists()

    def create(self, definition: dict[str, Any]) -> None:
        is_occupied = self.path.is_file() or any(not each.name.startswith(".") for each in self.path.glob("*"))
        # Another process may have created the same study since the caller looked.
        if self.exists:
            return
        if is_occupied:
            raise DataError(f"{self.path}: this is not a study, and not an empty folder either. Give a new name.")
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.path / DEFINITION, _encode_definition(definition | {"format_1_checksums": {}}))

    def definition(self) -> dict[str, Any]:
        if not self.exists:
            raise DataError(f"{self.path}: there is no study here. Make one with path=, or with finecast init.")
        return decode_definition(self.path / DEFINITION)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other processes that compare with the runs before they write."""
        with hold_lock(self.path / LOCK_FILE):
            yield

    def prepare_for_writing(self) -> None:
        """Back up the definition, and upgrade format 1. The caller holds the lock."""
        path = self.path / DEFINITION
        definition = self.definition()
        if definition[FORMAT_ATTRIBUTE] < FORMAT_VERSION:
            checksums = {}
            for batch_path in self.path.glob("runs/[0-9]*.nc"):
                content = batch_path.read_bytes()
                checksums[batch_path.name] = compute_checksum(content)
                self._write_backup(batch_path, content)
            write_whole(path, _encode_definition(definition | {"format_1_checksums": checksums}))
        content = path.read_bytes()
        backup_path = self.get_backup_path(path)
        if not backup_path.exists() or backup_path.read_bytes() != content:
            self._write_backup(path, content)

    def get_backup_path(self, path: Path) -> Path:
        return self.path / BACKUP_DIRECTORY / f"{path.name}.bak"

    def find_missing_batches(self) -> list[Path]:
        """Return the batch files that are gone though their backups exist. A backup is written after its batch."""
        names = {path.name.removesuffix(".nc.bak") for path in self.path.glob(f"{BACKUP_DIRECTORY}/[0-9]*.nc.bak")}
        return [self.path / "runs" / f"{name}.nc" for name in sorted(names - self.run_files().keys())]

    def _write_backup(self, path: Path, content: bytes) -> None:
        self._shelf(BACKUP_DIRECTORY)
        write_whole(self.get_backup_path(path), content)

    def _shelf(self, name: str) -> Path:
        if not (shelf := self.path / name).is_dir():
            shelf.mkdir(exist_ok=True)
            sync_folder(self.path)
        return shelf

    def run_files(self) -> dict[str, Path]:
        """By name. A batch's netCDF file stands for its journal."""
        return {path.stem: path for suffix in ("jsonl", "nc") for path in self.path.glob(f"runs/[0-9]*.{suffix}")}

    def add_batch(self, name: str, batch: xr.Dataset, whole: bool = True) -> None:
        """Its journal goes, unless that has more than the batch, which is then not `whole`."""
        path = self._shelf("runs") / f"{name}.nc"
        content = encode_netcdf(batch.assign_attrs({FORMAT_ATTRIBUTE: FORMAT_VERSION}))
        write_whole(path, content)
        self._write_backup(path, content)
        journal = self.path / "runs" / f"{name}.jsonl"
        if whole:
            journal.unlink(missing_ok=True)
        else:
            journal.rename(self._shelf(REFUSED) / journal.name)

    def read_batches(self, paths: Sequence[Path]) -> Iterator[xr.Dataset]:
        """Verify and load batch files. Raises `CorruptFileError` at the first that fails."""
        checksums = self.definition().get("format_1_checksums", {}) if paths else {}
        unverified_paths = [path for path in paths if path.name not in checksums and not has_trailer(path)]
        unparsable_paths = find_unparsable_files(unverified_paths)
        for path in paths:
            expected_checksum = checksums.get(path.name.removesuffix(".bak"))
            if path in unparsable_paths or (
                expected_checksum and compute_checksum(path.read_bytes()) != expected_checksum
            ):
                raise CorruptFileError(f"{path}: the file is corrupt.")
            try:
                yield read_netcdf(path, lambda attributes: FORMAT_ATTRIBUTE in attributes, is_probed=True).to_dataset()
            except DataError as error:
                raise CorruptFileError(str(error)) from error

    def journal(self, name: str) -> Journal:
        if not (reserve := self.path / RESERVE).exists():
            # Zeros would take no room on a disk that compresses.
            write_whole(reserve, os.urandom(RESERVE_BYTES))
        return Journal(self._shelf("runs") / f"{name}.jsonl", reserve)

    def keep(self, kind: str, save: Callable[[Path], None]) -> Path:
        earlier = self.kept(kind)
        save(path := self._shelf(kind) / f"{new_name(earlier[-1].stem if earlier else '')}.nc")
        return path

    def kept(self, kind: str) -> list[Path]:
        return sorted(self.path.glob(f"{kind}/[0-9]*.nc"))


def read_journal(path: Path) -> list[Entry]:
    entries, corrupt_line_numbers = decode_entries(path.read_bytes())
    if corrupt_line_numbers:
        raise CorruptFileError(f"{path}, {format_labels('line', corrupt_line_numbers)}: the journal is corrupt.")
    return entries


def _encode_definition(definition: dict[str, Any]) -> bytes:
    versions = {FORMAT_ATTRIBUTE: FORMAT_VERSION, "finecast_version": version("finecast")}
    content = versions | definition | versions
    return json.dumps(content | {"checksum": _hash_definition(content)}, indent=1, ensure_ascii=False).encode()


def _hash_definition(definition: dict[str, Any]) -> str:
    return compute_checksum(json.dumps(definition, sort_keys=True).encode())


def decode_definition(path: Path) -> dict[str, Any]:
    """Parse and verify `study.json` or its backup."""
    try:
        definition = json.loads(path.read_bytes())
        is_newer = definition[FORMAT_ATTRIBUTE] > FORMAT_VERSION
        checksum = definition.pop("checksum", None)
        writer_version = definition["finecast_version"]
        has_keys = {"identity", "inputs", "seed", "levels", "outputs"} <= definition.keys()
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path}: the file is corrupt ({error!r}).") from error
    if is_newer:
        raise DataError(f"{path.parent}: finecast {writer_version} made this in a newer format. Upgrade.")
    if not has_keys or checksum not in (None, _hash_definition(definition)):
        raise CorruptFileError(
            f"{path}: the file is corrupt or was edited. To keep a deliberate edit, delete its key 'checksum'."
        )
    return definition
