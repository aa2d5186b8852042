"""Three levels against any two at equal cost, and `fc.advise` against fixed shares of the budget.

python benchmarks/levels.py --seeds 6
"""

import argparse
import warnings
from functools import cache

import pandas as pd

import finecast as fc
from simulators import BOARD_INPUTS, RIVER_INPUTS, board, river

LEVELS = ("coarse", "medium", "fine")
# Cells times steps, and the cube of the grid's side for a sparse solve.
CASES = {"river": (river, RIVER_INPUTS, (1, 8, 128)), "board": (board, BOARD_INPUTS, (1, 14, 216))}
FINE_RUNS, TEST_RUNS, PILOT = 8, 200, {"fine": 3, "medium": 10, "coarse": 100}


@cache
def test_runs(case):
    simulator, inputs, _ = CASES[case]
    study = fc.Study(inputs, seed=999)
    return study.run(simulator, study.sample(TEST_RUNS), "fine")


def nested(case, counts, seed):
    """`counts` go from the finest level down, and each level is also run at the points of those above."""
    simulator, inputs, _ = CASES[case]
    study, made, levels = fc.Study(inputs, levels=LEVELS, seed=seed), 0, list(counts)
    for number, count in enumerate(counts.values()):
        study.run(simulator, study.sample(count - made), levels[number:], workers=1)
        made = count
    return study


def plans(costs):
    """Every plan spends the same. The last level of each takes what the others leave."""
    budget = FINE_RUNS * costs["fine"]
    starts = [({"fine": n}, rest) for rest in ("coarse", "medium") for n in (3, 4, 5, 6, 7)]
    starts += [({"medium": round(share * budget / costs["medium"])}, "coarse") for share in (0.25, 0.5)]
    starts += [({"fine": n, "medium": m}, "coarse") for n, m in ((3, 15), (3, 30), (4, 15), (4, 30))]
    for start, rest in starts:
        yield start | {rest: (budget - sum(costs[level] * n for level, n in start.items())) // costs[rest]}


def advised(case, costs, seed):
    study = nested(case, PILOT, seed)
    left = FINE_RUNS * costs["fine"] - sum(costs[level] * n for level, n in PILOT.items())
    for level, points in fc.advise(fc.fit(study), left, costs).points.items():
        study.run(CASES[case][0], points, level, workers=1)
    return study


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    rows = []
    warnings.simplefilter("ignore", fc.FinecastWarning)
    for seed in range(parser.parse_args().seeds):
        for case, (_, _, prices) in CASES.items():
            costs = dict(zip(LEVELS, prices, strict=True))
            studies = {str(counts): (nested(case, counts, seed), counts) for counts in plans(costs)}
            for name, (study, levels) in (studies | {"advised": (advised(case, costs, seed), LEVELS)}).items():
                scores = fc.diagnose(fc.fit(study, levels=levels), test_runs(case))
                row = {"case": case, "plan": name} | {level: len(study.runs(level)) for level in LEVELS}
                rows.append(row | {score: scores[score].mean().item() for score in ("nrmse", "coverage")})
    by_plan = pd.DataFrame(rows).groupby(["case", "plan"], sort=False)
    print(by_plan.mean().assign(se=by_plan["nrmse"].sem()).sort_values(["case", "nrmse"]).round(4).to_string())


if __name__ == "__main__":
    main()
