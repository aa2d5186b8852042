"""Time, memory and criterion of the searches, at the usual size and at larger ones.

    python benchmarks/design_speed.py

The paper's search is then given more effort until it takes ten times as long as the default one.
"""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import finecast as fc
from finecast_models import reservoir
from trials import timed

# Inputs, outputs and new runs.
SIZES = [(20, 15, 24), (100, 15, 100), (200, 15, 24), (20, 150, 24), (20, 15, 240)]
COARSE_RUNS = 1000


def against_the_paper():
    study = fc.Study(reservoir.INPUTS)
    study.run(reservoir.simulate, study.sample(COARSE_RUNS), "coarse")
    fit, rows = fc.fit(study, outputs=fc.screen(study)["principal"].values[:15]), {}
    for criterion in ("variance", "cf"):
        points, seconds = timed(fc.design, fit, 24, criterion=criterion)
        hypercubes = [fc.score_design(fit, study.sample(24, seed=seed), criterion) for seed in range(10)]
        effort, spent = 1, 0
        while spent < 10 * seconds:
            effort *= 12 * seconds / spent if spent else 1
            paper, spent = timed(fc.design, fit, 24, criterion=criterion, search="paper", effort=effort)
        rows[criterion] = {"seconds": seconds, "exchange": points.attrs["after"], "paper": paper.attrs["after"]}
        rows[criterion] |= {"paper's seconds": spent, "hypercubes": np.mean(hypercubes)}
    return pd.DataFrame(rows).T


def at_size(inputs, outputs, runs):
    rng, study = np.random.default_rng(0), fc.Study({f"x{i}": (-1, 1) for i in range(inputs)})
    x = study.sample(COARSE_RUNS)
    picks = [x.to_numpy()[:, rng.choice(inputs, 8, replace=False)] for _ in range(outputs)]
    y = {
        f"y{j}": own @ rng.normal(size=8) + own[:, 0] * own[:, 1] + np.sin(3 * own[:, 2]) for j, own in enumerate(picks)
    }
    study.add_runs(pd.concat([x, pd.DataFrame(y)], axis=1), "coarse")
    fit, row = fc.fit(study), {"inputs": inputs, "outputs": outputs, "runs": runs}
    row["partition"] = timed(fc.partition, fit, outputs=list(y))[1]
    points, row["design"] = timed(fc.design, fit, runs, outputs=list(y))
    row["design_sizes"] = timed(fc.design_sizes, fit, points, outputs=list(y))[1]
    return row | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def main():
    print(against_the_paper().to_string(float_format="{:.3g}".format), flush=True)
    # A process for each size, so that its peak memory is its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = list(pool.map(at_size, *zip(*SIZES, strict=True)))
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
