"""Held-out error and coverage after designed fine runs, beside maximin hypercubes.

    python benchmarks/designs.py reservoir river board --seeds 10

Every way of choosing runs starts from the same coarse runs, and is scored on the same fine ones, for the principal
outputs, with no coarse values at the test points.
"""

import argparse
import warnings

import pandas as pd

import finecast as fc
import simulators
from finecast.fitting.assembly import share_memory
from finecast_models import reservoir

SIMULATORS = {
    "reservoir": (reservoir.INPUTS, reservoir.simulate, 1000),
    "river": (simulators.RIVER_INPUTS, simulators.river, 400),
    "board": (simulators.BOARD_INPUTS, simulators.board, 400),
}
# The size of each batch, and the arguments of fc.design; None is a hypercube.
PLANS = {
    "hypercube 12": [(12, None)],
    "hypercube 16": [(16, None)],
    "hypercube 24": [(24, None)],
    "paper 12": [(12, {"search": "paper", "criterion": "cf"})],
    "designed 12": [(12, {})],
    "designed 6 + 6": [(6, {}), (6, {})],
    "tuning 6 + 6": [(6, {"purpose": "tuning"}), (6, {})],
}


def branch(study):
    """A copy that need not learn the coarse emulator again."""
    share_memory(study, twin := study.mapped(lambda _, runs: runs))
    return twin


def trials(name, plans, seeds, test_runs):
    inputs, simulate, coarse_runs = SIMULATORS[name]
    start, unseen = fc.Study(inputs, seed=101), fc.Study(inputs, seed=102)
    start.run(simulate, start.sample(coarse_runs), "coarse")
    test = unseen.run(simulate, unseen.sample(test_runs), "fine")
    outputs = fc.screen(start)["principal"].values
    prior = fc.fit(start, outputs=outputs)
    for plan in plans:
        for seed in range(seeds):
            study, fit, tuned = branch(start), prior, None
            for size, options in PLANS[plan]:
                points = (
                    study.sample(size, seed=seed) if options is None else fc.design(fit, size, seed=seed, **options)
                )
                study.run(simulate, points, study.levels)
                fit = fc.fit(study, outputs=outputs)
                tuned = fc.tune(fit) if options == {"purpose": "tuning"} else tuned
            fits = {plan: fit} | (
                {f"{plan}, beliefs=tuned": fc.fit(study, outputs=outputs, beliefs=tuned)} if tuned else {}
            )
            for label, each in fits.items():
                scores = fc.diagnose(each, test)[["nrmse", "coverage"]].mean()
                yield {"simulator": name, "plan": label, **{key: value.item() for key, value in scores.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("simulators", nargs="+", choices=SIMULATORS)
    parser.add_argument("--plans", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--test-runs", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore", fc.FinecastWarning)
    for name in args.simulators:
        rows = pd.DataFrame(trials(name, args.plans, args.seeds, args.test_runs)).groupby(
            ["simulator", "plan"], sort=False
        )
        table = rows.agg(nrmse=("nrmse", "mean"), standard_error=("nrmse", "sem"), coverage=("coverage", "mean"))
        print(table.to_string(float_format="{:.4f}".format), flush=True)


if __name__ == "__main__":
    main()
