"""A verdict on each output, and what to do about it."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from finecast.arrays import Ints
from finecast.checks.symptoms import LEAST_RUNS, symptoms
from finecast.checks.validation import scored, validate
from finecast.fitting.fit import Fit

FALSE_ALARM = 0.01
# Among very many runs, a slight excess of misses is certain and harmless.
MOST_MISSES = 1.6
WEAK_NRMSE, WEAK_WIDTH = 0.7, 4

# In order of precedence.
ADVICE = {
    "constant": "It is the same in every run, so there is nothing to do.",
    "suspect run": "Check {}, which the others do not predict. If it is wrong, drop it with study.remove_runs.",
    "overconfident": "Too many runs miss their intervals, so make more runs at this level, and look for a jump.",
    "coarse does not help": "The coarse simulator says nothing of it, so only more fine runs will help.",
    "prior": "No fine run has informed it, so make some before you rely on it.",
    "jumps": "It jumps between regimes, so check that the jump is real, and make fine runs on both sides of it.",
    "weak": "The errors or the intervals are about as large as its own spread, so make more runs.",
    "unexplained": "The inputs leave {} unexplained: run it more, or look for a missing input, noise or a jump.",
    "too few runs to tell": f"Checking it takes at least {LEAST_RUNS} runs, so make more if you can.",
    "good": "The intervals hold and the errors are well under its spread, so use it.",
}
# The intervals of these cannot be trusted.
FAILING = ("suspect run", "overconfident")


def verdicts(fit: Fit, scores: xr.Dataset, columns: Ints) -> pd.DataFrame:
    """`verdict` and `advice`, given the `scores` of some outputs."""
    runs, rate = scores["runs"].to_numpy(), 1 - scores.attrs["prob"]
    misses = np.round(runs * (1 - scores["coverage"].fillna(1).to_numpy()))
    too_many = (stats.binom.sf(misses - 1, runs, rate) < FALSE_ALARM) & (misses > MOST_MISSES * rate * runs)
    constant, enough, (suspect, unexplained) = fit.output_map.scale[columns] == 0, runs >= LEAST_RUNS, symptoms(fit)
    prior = ~np.isfinite(fit.fine_runs.values[:, columns]).any(axis=0)
    holds = {
        "constant": constant & (misses == 0),
        "suspect run": np.isin(columns, list(suspect)),
        "overconfident": too_many | constant,
        "coarse does not help": np.isin(columns, fit.unhelped),
        "prior": prior,
        "jumps": np.isin(columns, fit.jumping),
        "weak": enough & ((scores["nrmse"] > WEAK_NRMSE) | (scores["width"] > WEAK_WIDTH)).to_numpy(),
        "unexplained": np.isin(columns, list(unexplained)),
        "too few runs to tell": ~enough,
    }
    found, phrases = np.select(list(holds.values()), list(holds), "good"), unexplained | suspect
    advice = [ADVICE[name].format(phrases.get(j)) for name, j in zip(found, columns.tolist(), strict=True)]
    return pd.DataFrame({"verdict": found, "advice": advice}, pd.Index(scores["output"].values, name="output"))


def failures(fit: Fit, columns: Ints) -> pd.DataFrame:
    """The verdicts of those outputs whose emulators fail on their own runs. Few runs never condemn one."""
    scores = scored(validate(fit, None, 0.95, columns))
    found = verdicts(fit, scores, columns)
    return found[found["verdict"].isin(FAILING) & (scores["runs"].to_numpy() >= LEAST_RUNS)]
