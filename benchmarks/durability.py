"""A study that is killed at random moments, and one on a full disk; and the cost of keeping runs.

    python benchmarks/durability.py --kills 200
    python benchmarks/durability.py --kills 0 --small-disk FOLDER    # an empty file system of 5 to 50 MB

The victim says what it has been told is safe, and the study must then hold all of that.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import finecast as fc
from trials import timed

INPUTS = {"a": (0, 1), "b": (0, 1)}


def truth(a, b):
    return np.sin(3 * a) + b


def work(path, receipts, seed):
    """Runs, adds and saves until it is killed. A run is safe once the next one starts."""
    warnings.simplefilter("ignore", fc.FinecastWarning)
    rng, finished = np.random.default_rng(seed), []
    with Path(receipts).open("ab", buffering=0) as told:

        def safe():
            told.write(np.array(finished).tobytes())
            finished.clear()

        def simulator(inputs, level):
            safe()
            finished.append(inputs["a"])
            time.sleep(0.001)
            return {"y": truth(**inputs)}

        study, fit = fc.Study.open(path), fc.load(Path(receipts).with_name("fit.nc"))
        while True:
            table = pd.DataFrame(rng.random((8, 2)), columns=list(INPUTS))
            match rng.integers(4):
                case 0:
                    study.run(simulator, workers=1)
                case 1:
                    study.run(simulator, table, "fine", workers=1)
                case 2:
                    study.add_runs(table.assign(y=truth(**table)), "fine")
                    finished += table["a"].tolist()
                case 3:
                    study.keep(fit)
            safe()
            Path(receipts).with_name("ready").touch()


def killed(folder, kills, seed=0):
    """The number of runs that were safe, after checking the study at each kill."""
    small, context = fc.Study(INPUTS), multiprocessing.get_context("forkserver")
    small.run(lambda inputs, level: {"y": truth(**inputs)}, small.sample(5), "fine")
    fc.fit(small).save(folder / "fit.nc")
    context.set_forkserver_preload(["finecast.inference.loading", "finecast.simulation.runner", "h5netcdf", "h5py"])
    rng, total = np.random.default_rng(seed), 0
    for kill in range(kills):
        # A new study now and then keeps each check short.
        path, receipts = folder / f"{kill // 10}.study", folder / f"{kill // 10}.receipts"
        fc.Study(INPUTS, path=path)
        (folder / "ready").unlink(missing_ok=True)
        (victim := context.Process(target=work, args=(path, receipts, [seed, kill]))).start()
        while victim.is_alive() and not (folder / "ready").exists():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.2))
        assert victim.is_alive()
        victim.kill()
        victim.join()
        study, safe = fc.Study.open(path), np.fromfile(receipts)
        runs = study.runs("fine").reindex(columns=["a", "b", "y"])
        assert np.isin(safe, runs["a"]).all() and np.allclose(runs["y"], truth(runs["a"], runs["b"]))
        assert len(runs) == (study.log()["status"] == "ok").sum(), "a run was made twice"
        assert all(len(fc.load(each).fine_runs) == 5 for each in study.kept("fit")[-2:])
        total += len(safe) * (kill % 10 == 9 or kill == kills - 1)
    return total


def on_a_full_disk(folder):
    study, made = fc.Study(INPUTS, path=folder / "full.study"), []

    def simulator(inputs, level):
        if len(made) == 5:
            with (folder / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
                while ballast.write(os.urandom(4096)):
                    pass
        made.append(inputs["a"])
        return {"y": np.full(500, truth(**inputs))}

    try:
        study.run(simulator, study.sample(50), "fine", workers=1)
    except OSError as error:
        print(f"After {len(made)} runs: {error}")
    assert len(made) < 50 and fc.Study.open(study.path).runs("fine")["a"].tolist() == made
    (folder / "ballast").unlink()
    fc.Study.open(study.path).run(simulator, workers=1)
    assert len(made) == len(set(made)) == len(fc.Study.open(study.path).runs("fine")) == 50
    print("It opened with every finished run, and carried on to 50 with none made twice")


def costs(folder):
    for name, path in {"in memory": None, "on disk": folder / "quick.study"}.items():
        study = fc.Study(INPUTS, path=path)
        seconds = timed(study.run, lambda inputs, level: {"y": inputs["a"]}, study.sample(10_000), "coarse")[1]
        print(f"10,000 instant runs, {name}: {seconds / 10:.2f} ms each")
    inputs = {f"x{i}": (0, 1) for i in range(20)}
    table = pd.DataFrame(
        np.random.default_rng(0).random((100_000, 35)), columns=[*inputs, *map("y{}".format, range(15))]
    )
    table.to_csv(folder / "large.csv", index=False)
    study = fc.Study(inputs, path=folder / "large.study")
    added, opened = timed(study.add_runs, folder / "large.csv", "coarse")[1], timed(fc.Study.open, study.path)
    print(f"100,000 rows of 35 columns: {added:.1f} s to add, {opened[1]:.1f} s to open", end=", ")
    print(f"{timed(opened[0].runs, 'coarse')[1]:.1f} s to list")
    command = [sys.executable, "-m", "finecast", "--help"]
    print(f"--help: {np.median([timed(subprocess.check_output, command)[1] for _ in range(9)]):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--small-disk", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        costs(Path(folder))
        print(f"{args.kills} kills lost none of {killed(Path(folder), args.kills):,} runs")
    if args.small_disk:
        on_a_full_disk(args.small_disk)


if __name__ == "__main__":
    main()
