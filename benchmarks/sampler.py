"""Full Bayes on the principal outputs of a folder of runs: convergence, and speed beside the model with explicit rho.

python benchmarks/sampler.py DATA/reservoir --outputs 15 --fine 30 --seeds 4
python benchmarks/sampler.py DATA/mfbox --outputs 0 --fine 24 --seeds 1 --no-explicit

The first seed's time includes compiling. Only sampling counts towards the effective draws a second.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

import finecast as fc
from finecast.fitting.full_bayes import sampling
from finecast.fitting.posterior import convergence
from folders import Folder
from trials import timed


def measured(study, **options):
    spent, converged = [], sampling.converged

    def clocked(*given):
        began = time.perf_counter()
        found = converged(*given)
        spent.append(time.perf_counter() - began)
        return found

    with mock.patch.object(sampling, "converged", clocked):
        fit, seconds = timed(fc.fit, study, "full_bayes", **options)
    draws = fit.idata.copy()
    # Terms that an output lacks are NaN.
    draws["posterior"] = draws["posterior"].to_dataset().fillna(0)
    found = convergence(draws)
    found |= {"seconds": seconds, "sampling": sum(spent), "ess a second": found["ess"] / sum(spent)}
    print(found, file=sys.stderr)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--outputs", type=int, default=15, help="0 for all of them")
    parser.add_argument("--fine", type=int, default=30)
    parser.add_argument("--link", default="auto")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--explicit", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    folder = Folder(arguments.folder)
    study = folder.study(folder.fine[: arguments.fine])
    outputs = fc.screen(study, explained=0.999)["principal"].values[: arguments.outputs] if arguments.outputs else None
    # The coarse level is learnt once, and is not what is timed.
    fc.fit(study, outputs=outputs)
    run = partial(measured, study, outputs=outputs, link=arguments.link)
    rows = {f"seed {seed}": run(seed=seed) for seed in range(arguments.seeds)}
    if arguments.explicit:
        # Stating the draws gives each one attempt.
        rows["one attempt"] = run(seed=0, draws=1000)
        rows["explicit rho"] = run(seed=0, marginalise=False, draws=1000)
    print(pd.DataFrame(rows).T.round(3).to_string())
