"""Runs one command in a run's folder and notes how it ended. It is a script, so that it outlives whoever started it.

    python supervisor.py FOLDER

FOLDER.json holds the `command`, the `files` to write, and the `time_limit`. The ending goes in FOLDER.ended.
"""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from finecast.locks import hold_lock

LOG, INTERRUPTED = "log.txt", 130


def kill_with_children(process: subprocess.Popen) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


def run(folder: Path, command: list[str], files: dict[str, str], time_limit: float | None) -> str:
    """Why it failed, or nothing."""
    if folder.exists():
        # An earlier attempt's outputs must not pass for this one's. Its log is kept.
        with suppress(FileNotFoundError):
            (folder / LOG).replace(folder.with_suffix(".earlier.log"))
        shutil.rmtree(folder)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape", newline="")
    with (folder / LOG).open("wb") as log:
        try:
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            return f"could not be started ({error})"
    try:
        code = process.wait(time_limit)
    except subprocess.TimeoutExpired:
        return f"passed its time limit of {time_limit:g} s"
    finally:
        if process.returncode is None:
            kill_with_children(process)
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}" if code else ""


def main(folder: Path) -> None:
    ended = folder.with_suffix(".ended")
    # A run that an earlier process started may still be under way, and is waited for.
    with hold_lock(folder.with_suffix(".lock")):
        if not ended.exists():
            fault = run(folder, **json.loads(folder.with_suffix(".json").read_bytes()))
            (draft := folder.with_suffix(".ending")).write_text(fault, encoding="utf-8")
            draft.replace(ended)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
