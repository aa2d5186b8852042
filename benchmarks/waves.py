"""Three waves on the example reservoir, and forecasts of a system whose discrepancy is planted.

    python benchmarks/waves.py --truths 5 --trials 40

The early outputs are observed to 5% of their sd, and the late ones are the future.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import finecast as fc
from designs import branch
from finecast_models import reservoir
from trials import calibration_scores, observe

COARSE_RUNS, FINE_RUNS, WAVES, MORE_COARSE_RUNS, MORE_FINE_RUNS = 1000, 24, 3, 400, 12
# The discrepancy's sd, as a share of each output's; and its correlation between an output's past and future.
DISCREPANCY, CORRELATION = 0.3, 0.9


def waves(study, truth, observed):
    match = fc.history_match(fc.fit(study), observed)
    while len(match.waves) < WAVES:
        study.run(reservoir.simulate, study.sample(MORE_COARSE_RUNS, within=match), "coarse")
        study.run(reservoir.simulate, fc.design(match.wave.fit, MORE_FINE_RUNS, within=match), study.levels)
        match = fc.history_match(fc.fit(study, within=match), observed)
    return match.summary().drop(columns="rule").assign(truth_kept=[each.keeps(truth).item() for each in match.waves])


def planted(fit, truths, spreads, past, rng):
    stems = np.array([name.rsplit(".", 1)[0] for name in spreads.index])
    correlation = CORRELATION * (stems[:, None] == stems) + (1 - CORRELATION) * np.eye(len(stems))
    covariance = pd.DataFrame(correlation * np.outer(spreads, spreads) * DISCREPANCY**2, spreads.index, spreads.index)
    before, rows = fc.forecast(fit, spreads.index.drop(past), discrepancy=covariance, draws=2), []
    for _, truth in truths.iterrows():
        truth[spreads.index] += DISCREPANCY * spreads * rng.multivariate_normal(np.zeros(len(stems)), correlation)
        rows.append(calibration_scores(fit, truth, observe(truth, spreads[past], rng), before, covariance))
    return pd.DataFrame(rows).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--truths", type=int, default=5, help="each is matched in three waves")
    parser.add_argument("--trials", type=int, default=40, help="each has a discrepancy of its own")
    args = parser.parse_args()
    warnings.simplefilter("ignore", fc.FinecastWarning)
    study, unseen = (fc.Study(reservoir.INPUTS, reservoir.OUTPUTS[["name", "unit"]], seed=seed) for seed in (201, 202))
    study.run(reservoir.simulate, study.sample(COARSE_RUNS), "coarse")
    study.run(reservoir.simulate, study.sample(FINE_RUNS), study.levels)
    truths, fit = unseen.run(reservoir.simulate, unseen.sample(max(args.trials, 40)), "fine"), fc.fit(study)
    spreads, rng = truths[list(fit.outputs)].std(), np.random.default_rng(0)
    past = [name for name in fit.outputs if name.endswith(".early")]
    for i in range(args.truths):
        print(
            waves(branch(study), truths.iloc[[i]], observe(truths.iloc[i], spreads[past], rng)).to_string(), flush=True
        )
    if args.trials:
        print(planted(fit, truths[: args.trials], spreads, past, rng).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
