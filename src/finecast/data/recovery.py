"""Recovering a study whose files are corrupt. Nothing is deleted: a corrupt file moves to `corrupt/`."""

from collections.abc import Callable
from pathlib import Path

from finecast.data.durable import write_whole
from finecast.data.folder import DEFINITION, KINDS, CorruptFileError, Folder, decode_definition, new_name
from finecast.data.hdf5_probe import find_unparsable_files
from finecast.data.journal import decode_entries, encode_entries
from finecast.data.ledger import Ledger
from finecast.data.netcdf_files import has_trailer, read_netcdf
from finecast.data.result_kinds import expects_checksum
from finecast.messages import DataError, counted, say

QUARANTINE_DIRECTORY = "corrupt"


def recover_definition(folder: Folder) -> None:
    """Restore `study.json` from its backup, if it is corrupt or missing."""
    path = folder.path / DEFINITION
    backup_path = folder.get_backup_path(path)
    if not _is_readable(decode_definition, path) and _is_readable(decode_definition, backup_path):
        with folder.lock():
            _replace_file(folder, path, backup_path.read_bytes())
        say(f"{path}: the file was corrupt, edited or missing, and is restored from its backup.")


def recover_batches(folder: Folder, ledger: Ledger) -> None:
    """Restore or quarantine every corrupt batch, journal and saved result."""

    def read_batch(path: Path) -> None:
        ledger.decode_batch(path, next(folder.read_batches([path])))

    messages = []
    with folder.lock():
        for path in sorted([*folder.path.glob("runs/[0-9]*.nc"), *folder.find_missing_batches()]):
            backup_path = folder.get_backup_path(path)
            if _is_readable(read_batch, path, CorruptFileError):
                continue
            if _is_readable(read_batch, backup_path):
                _replace_file(folder, path, backup_path.read_bytes())
                messages.append(f"{path}: the file was corrupt or missing, and is restored from its backup.")
            else:
                _replace_file(folder, path, None)
                messages.append(
                    f"{path}: the file is corrupt and has no intact backup, so it is moved to "
                    f"{QUARANTINE_DIRECTORY}/. Its runs are missing, and any correction that it recorded is undone."
                )
        for path in folder.run_files().values():
            entries, line_numbers = decode_entries(path.read_bytes()) if path.suffix == ".jsonl" else ([], [])
            if line_numbers:
                _replace_file(folder, path, encode_entries(entries))
                messages.append(
                    f"{path}: the journal was corrupt. It keeps {counted(len(entries), 'intact run')}, and the others "
                    "are pending."
                )
        for path in _find_corrupt_results(folder):
            _replace_file(folder, path, None)
            messages.append(
                f"{path}: the file is corrupt, so it is moved to {QUARANTINE_DIRECTORY}/. Compute it again."
            )
    for message in messages:
        say(message)


def _find_corrupt_results(folder: Folder) -> list[Path]:
    def read_result(path: Path) -> None:
        read_netcdf(path, expects_checksum, is_probed=True)

    paths = [path for kind in KINDS for path in folder.kept(kind)]
    unparsable_paths = find_unparsable_files([path for path in paths if not has_trailer(path)])
    return [path for path in paths if path in unparsable_paths or not _is_readable(read_result, path)]


def _is_readable(read: Callable[[Path], object], path: Path, failure: type[Exception] = DataError) -> bool:
    try:
        read(path)
    except failure, FileNotFoundError:
        return False
    return True


def _replace_file(folder: Folder, path: Path, content: bytes | None) -> None:
    """Copy `path` to the quarantine before it changes, so that an interruption loses nothing."""
    if path.exists():
        quarantine = folder.path / QUARANTINE_DIRECTORY
        quarantine.mkdir(exist_ok=True)
        write_whole(quarantine / f"{new_name()}-{path.name}", path.read_bytes())
    if content is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(exist_ok=True)
        write_whole(path, content)
