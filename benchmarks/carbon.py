"""The carbon storage study: the CDF of the surface flux at the cost of 20 fine runs, and fields from 118.

    python benchmarks/carbon.py --repeats 20

Fine runs see untruncated fields, and coarse ones only the modes that are inputs.
Errors are against the CDF of many runs on a Sobol design, and bands against that of 1,000 random runs too.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

import finecast as fc
from finecast_models import carbon
from trials import timed

GRIDS, TERMS = {"coarse": (12, 12), "fine": (100, 100)}, 50
BUDGET, FINE_RUNS, FIELD_RUNS, TEST_RUNS = 20, 10, 118, 100
RANDOM_RUNS, SLIDES = 1000, {"covariance": "rational_quadratic"}
# A fine run costs this many coarse ones, with the making of the field. `main` prints the ratio that it measures.
COST_RATIO = 30


def simulate(field, inputs, level, seed):
    return carbon.simulate(np.exp(field.realise(inputs, GRIDS[level], seed if level == "fine" else None)))


def flux(field, inputs, level, seed):
    return {"flux": simulate(field, inputs, level, seed)["flux"]}


def random_points(field, count, seed):
    return pd.DataFrame(np.random.default_rng(seed).standard_normal((count, TERMS)), columns=field.names)


def estimates(field, at, seed):
    """Each method's CDF and band, from the same budget."""
    simulator, (one, plain, two) = partial(flux, field), (fc.Study(field.inputs, seed=3 * seed + i) for i in range(3))
    one.run(simulator, one.sample(BUDGET, "sobol"), "fine")
    plain.run(simulator, random_points(field, BUDGET, seed), "fine")
    two.run(simulator, two.sample((BUDGET - FINE_RUNS) * COST_RATIO - FINE_RUNS), "coarse")
    two.run(simulator, two.sample(FINE_RUNS), two.levels)
    fits = {
        "the slides' method": fc.fit(one, inputs=fc.score_modes(one, field, **SLIDES).attrs["inputs"], **SLIDES),
        "one level": fc.fit(one),
        "one level, polynomial chaos": fc.polynomial_chaos(one),
        "two levels": fc.fit(two),
        "two levels, polynomial chaos": fc.polynomial_chaos(two),
    }
    for name, fit in fits.items():
        yield name, fc.forecast(fit, at=at, draws=200).rename(median="cdf")
    yield "Monte Carlo", fc.monte_carlo(plain, at=at)
    yield "multilevel Monte Carlo", fc.monte_carlo(two, at=at)
    yield "multilevel Monte Carlo, with the emulator", fc.monte_carlo(two, at=at, emulator=True)


def cdfs(field, repeats, truth_runs):
    study, simulator = fc.Study(field.inputs, seed=1000), partial(flux, field)
    points, even = random_points(field, RANDOM_RUNS, 1000), study.sample(truth_runs, "sobol")
    (_, coarse), (random, fine) = (timed(study.run, simulator, points, level, workers=1) for level in study.levels)
    print(f"A fine run takes {fine / RANDOM_RUNS:.3f} s, as long as {fine / coarse:.0f} coarse ones", flush=True)
    truth, rows = np.linspace(0.01, 0.99, 99), []
    values = study.run(simulator, even, "fine")["flux"].to_numpy()
    at = np.quantile(values, truth)
    first, second, of_random = (
        (own[:, None] <= at).mean(axis=0) for own in (*np.split(values, 2), random["flux"].values)
    )
    print(f"The reference's own error is about {np.abs(first - second).mean() / 2:.4f}", flush=True)
    for seed in range(repeats):
        for name, found in estimates(field, at, seed):
            cdf, lower, upper = (found[key].values[0] for key in ("cdf", "lower", "upper"))
            covered = [np.mean((lower <= own) & (own <= upper)) for own in (truth, of_random)]
            rows.append([name, np.abs(cdf - truth).mean(), *covered, (upper - lower).mean()])
    table = pd.DataFrame(rows, columns=["method", "error", "covers", "covers random", "width"])
    table = table.groupby("method", sort=False)
    return table.mean().assign(standard_error=table["error"].sem())


def fields(field):
    study, unseen, simulator = fc.Study(field.inputs, seed=1), fc.Study(field.inputs, seed=2), partial(simulate, field)
    study.run(simulator, study.sample(FIELD_RUNS, "sobol"), "fine")
    test, rows = unseen.run(simulator, random_points(field, TEST_RUNS, 2), "fine"), {}
    for name in ("concentration", "stream"):
        fit, seconds = timed(fc.fit, study, outputs=name)
        scores = fc.diagnose(fit, test)
        error = np.sqrt((scores["rmse"] ** 2).mean() / scores["actual"].var("run").mean()).item()
        by_run = ((scores["mean"] - scores["actual"]) ** 2).mean("output") / scores["actual"].var("run").mean()
        typical, worst = np.sqrt(by_run.quantile([0.5, 1]).values)
        rows[name] = {"error": error, "median run's": typical, "worst run's": worst}
        rows[name] |= {"coverage": scores["coverage"].mean().item(), "seconds to fit": seconds}
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--sd", type=float, default=0.3, help="of the log permeability")
    parser.add_argument("--truth-runs", type=int, default=2048, help="a power of two")
    args = parser.parse_args()
    warnings.simplefilter("ignore", fc.FinecastWarning)
    field = fc.RandomField(GRIDS["fine"], "exponential", 1.0, args.sd, TERMS, extent=carbon.EXTENT)
    print(fields(field).to_string(float_format="{:.3g}".format), flush=True)
    print(cdfs(field, args.repeats, args.truth_runs).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
