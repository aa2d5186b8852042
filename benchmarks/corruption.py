"""A study whose files are corrupted at random: it must open unchanged, or name the file and then recover.

python benchmarks/corruption.py --trials 200
"""

import argparse
import shutil
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import finecast as fc
from finecast.data.journal import decode_entries

INPUTS = {"a": (0, 1), "b": (0, 1)}


def simulate(inputs, level):
    return {"y": np.sin(3 * inputs["a"]) + inputs["b"] + 0.1 * (level == "fine") * inputs["a"] ** 2}


def create_study(path):
    """Return a study with batches, a correction, a removal, a journal and a saved fit."""
    study = fc.Study(INPUTS, path=path)
    study.run(simulate, study.sample(20), "coarse")
    table = study.sample(6)
    table = table.assign(**simulate(table, "fine"))
    study.add_runs(table.assign(y=np.where(table.index < 2, -999, table["y"])), "fine")
    study.add_runs(table[:1], "fine", replace=True)
    study.remove_runs(table[1:2], "fine")
    study.keep(fc.fit(study))
    journals = {}

    def copy_journal(inputs, level):
        journals.update({journal: journal.read_bytes() for journal in path.glob("runs/*.jsonl")})
        return simulate(inputs, level)

    # The state that a kill during the last run would leave.
    study.run(copy_journal, study.sample(12), "coarse")
    for journal, content in journals.items():
        journal.with_suffix(".nc").unlink()
        journal.write_bytes(content)
    return fc.Study.open(path)


def corrupt_content(content, rng):
    """Return the content with a block zeroed or overwritten, one bit flipped, or its end cut off."""
    damaged = bytearray(content)
    start = int(rng.integers(len(content)))
    length = min(512, len(content) - start)
    match rng.integers(4):
        case 0:
            damaged[start : start + length] = bytes(length)
        case 1:
            damaged[start : start + length] = rng.bytes(length)
        case 2:
            damaged[start] ^= 1 << int(rng.integers(8))
        case 3:
            del damaged[start:]
    return bytes(damaged)


def list_runs(study):
    return {(level, *row) for level in study.levels for row in study.runs(level).to_numpy().tolist()}


def run_trial(original, path, rng):
    """Corrupt one file of a copy, check every run and the fit, and return what happened."""
    shutil.copytree(original.path, path)
    files = sorted([path / "study.json", *path.glob("runs/*"), *path.glob("fit/*")])
    file = files[rng.integers(len(files))]
    content = file.read_bytes()
    damaged = corrupt_content(content, rng)
    file.write_bytes(damaged)
    expected_runs = list_runs(original)
    if file.suffix == ".jsonl":
        broken_lines = (line for line in content.splitlines() if line not in damaged)
        for entry in decode_entries(b"\n".join([*broken_lines, b""]))[0]:
            expected_runs.remove(("coarse", *entry.job.inputs.values(), *entry.outcome.result.values))
    outcome = "opened"
    try:
        study = fc.Study.open(path)
        fc.load(study.kept("fit")[0])
    except fc.DataError as error:
        assert file.name in str(error), error
        with warnings.catch_warnings(action="ignore", category=fc.FinecastWarning):
            study = fc.Study.open(path, recover=True)
        outcome = "named and recovered"
    assert expected_runs <= list_runs(study) <= list_runs(original), file
    assert study.inputs.same_as(original.inputs) and (study.seed, study.levels) == (original.seed, original.levels)
    assert len(list_runs(study)) + len(study.pending("coarse")) == len(list_runs(original)) + 1
    for fit_path in study.kept("fit"):
        assert fit_path.read_bytes() == original.kept("fit")[0].read_bytes()
    return outcome


def run_trials(directory, trial_count, seed=0):
    """Return the count of each outcome, and the longest trial's seconds."""
    original = create_study(directory / "original")
    rng = np.random.default_rng(seed)
    outcomes = Counter()
    longest_seconds = 0
    for trial in range(trial_count):
        start = time.perf_counter()
        outcomes[run_trial(original, directory / str(trial), rng)] += 1
        longest_seconds = max(longest_seconds, time.perf_counter() - start)
        shutil.rmtree(directory / str(trial))
    return outcomes, longest_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        outcomes, longest_seconds = run_trials(Path(directory), args.trials)
    print(f"{dict(outcomes)}; no intact run lost and no wrong value; the longest trial took {longest_seconds:.1f} s")


if __name__ == "__main__":
    main()
