"""Simulation-based calibration of the integrated link, sampled as `fc.fit` samples it.

    python benchmarks/calibration.py --repeats 300

Variances, multipliers and residuals are drawn from the prior and make fine runs. If the sampler and the
conditional draws are right, the truth's rank among the posterior draws is uniform (Talts and others, 2018).
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import finecast as fc
from finecast.fitting.link import prior as layers
from finecast.fitting.link.components import COMPONENTS, Multipliers

RANGES, RUNS, KEPT = {"a": (0, 1), "b": (0, 1)}, 8, 99


def coarse_simulator(inputs, level):
    a, b = inputs["a"], inputs["b"]
    return {"p": a + np.sin(5 * a * b), "q": b**2 + np.cos(6 * a + b) / 2}


def from_prior(linked, rng):
    """θ, and for each output the multipliers less one, r1 and the difference, all in standard units."""
    prior, (outputs, components) = linked.prior, linked.prior.median.shape
    shared = rng.normal(0, layers.OVERALL_SD) + rng.normal(0, layers.COMPONENT_SD, components)
    own = rng.normal(0, layers.OUTPUT_SD, (outputs, 1)) + rng.normal(0, layers.OWN_SD, (outputs, components))
    theta, drawn = prior.median * np.exp(shared + own), []
    for variances, d in zip(theta, linked.evidence.differences, strict=True):
        rho, r1 = np.zeros(d.link.multipliers), np.zeros(RUNS)
        for variance, name in zip(variances, prior.components, strict=True):
            component = COMPONENTS[name]
            if isinstance(component, Multipliers):
                root = component.root(d.link)
                rho += np.sqrt(variance) * root @ rng.standard_normal(root.shape[1])
            else:
                r1 += np.sqrt(variance) * rng.multivariate_normal(np.zeros(RUNS), component.covariance(d.runs, d.runs))
        drawn.append((rho, r1, d.runs.terms @ rho + r1))
    return theta, drawn


def ranks(repeats, seed=0):
    """The truth's rank, from 0 to KEPT, for several quantities in each repeat."""
    rng, study = np.random.default_rng(seed), fc.Study(RANGES, seed=seed)
    coarse = study.run(coarse_simulator, study.sample(30), "coarse")
    study.add_runs(coarse[:RUNS], "fine")
    template, rows = fc.fit(study, moments="prior"), []
    scale = template.output_map.scale
    for repeat in range(repeats):
        theta, drawn = from_prior(template.linked, rng)
        study = fc.Study(RANGES, seed=repeat)
        study.add_runs(coarse, "coarse")
        fine = coarse[:RUNS].copy()
        fine[["p", "q"]] += np.transpose([difference for _, _, difference in drawn]) * scale
        study.add_runs(fine, "fine")
        with warnings.catch_warnings(action="ignore", category=fc.FinecastWarning):
            fit = fc.fit(study, "full_bayes", draws=5 * KEPT, tune=300, chains=1)
        posterior = fit.idata["posterior"].to_dataset().isel(chain=0).thin(draw=5)
        p, common = posterior.sel(output="p"), fit.linked.prior.components.index("common")
        pairs = {
            "theta, common": (p["theta"][:, common], theta[0, common]),
            "theta, nugget": (p["theta"][:, -1], theta[0, -1]),
            "mean log theta": (np.log(posterior["theta"]).mean(("output", "component")), np.log(theta).mean()),
            "rho, r0": (p["rho"].sel(term="r0"), 1 + drawn[0][0][-1]),
            "r1, first run": (p["r1"][:, 0], drawn[0][1][0] * scale[0]),
        }
        rows.append({name: int((draws < truth).sum()) for name, (draws, truth) in pairs.items()})
    return pd.DataFrame(rows)


def uniformity(table, bins):
    """The chi-squared test's p-value for each column of ranks."""
    return table.apply(lambda column: stats.chisquare(np.histogram(column, bins, (0, KEPT + 1))[0]).pvalue)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=300)
    print(uniformity(ranks(parser.parse_args().repeats), 10).round(3).to_string())
