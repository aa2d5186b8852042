"""A random simulator: whether intervals hold for single runs and for its mean, and how well the noise is found.

python benchmarks/noise.py --seeds 10
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import finecast as fc

INPUTS = dict.fromkeys("abc", (0, 1))
# The noise's sd at each level, and each level's points and repeats. The output's own sd is about one.
CASES = {
    "one level": ({"fine": 0.2}, {"fine": (40, 3)}),
    "noisy fine level": ({"coarse": 0, "fine": 0.2}, {"coarse": (100, 1), "fine": (10, 3)}),
    "both noisy": ({"coarse": 0.3, "fine": 0.2}, {"coarse": (100, 2), "fine": (10, 3)}),
    "both noisy, a few fine repeats": ({"coarse": 0.3, "fine": 0.2}, {"coarse": (100, 2), "fine": (4, 2)}),
    "three noisy levels": (
        {"coarse": 0.3, "medium": 0.2, "fine": 0.1},
        {"coarse": (100, 2), "medium": (25, 2), "fine": (6, 3)},
    ),
}


def mean(points, level):
    a, b, c = (points[name] for name in INPUTS)
    detail = {"coarse": 0, "medium": 0.7, "fine": 1}[level]
    return (1 + 0.3 * detail) * np.sin(5 * a + b) + 2 * b * c + 0.3 * detail * np.cos(4 * c + 2 * a)


def trial(sds, counts, seed):
    rng, study = np.random.default_rng(seed), fc.Study(INPUTS, levels=list(sds), seed=seed)
    points, new = study.sample(100, "sobol"), study.sample(500, seed=seed + 1000)
    for level, (count, repeats) in counts.items():
        at = pd.concat([points[:count]] * repeats, ignore_index=True)
        study.add_runs(at.assign(y=mean(at, level) + sds[level] * rng.standard_normal(len(at))), level)
    fit, truth = fc.fit(study), new.assign(y=mean(new, "fine"))
    single = fc.diagnose(fit, truth.assign(y=truth["y"] + sds["fine"] * rng.standard_normal(len(new))))
    of_mean, predicted = fc.diagnose(fit.without_noise(), truth), fit.predict(new)
    return {
        "runs covered": single["coverage"].item(),
        "mean covered": of_mean["coverage"].item(),
        "noise_sd over the true one": predicted["noise_sd"].mean().item() / sds["fine"],
        "emulator_sd over its error": predicted["emulator_sd"].mean().item() / of_mean["rmse"].item(),
        "error": of_mean["rmse"].item(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", fc.FinecastWarning)
    found = {name: pd.DataFrame([trial(*case, seed) for seed in seeds]).mean() for name, case in CASES.items()}
    print(pd.DataFrame(found).T.round(3).to_string())


if __name__ == "__main__":
    main()
