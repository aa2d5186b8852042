"""The implausibility that the true inputs would have, by simulation from the fit's errors and by its fine runs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from finecast.arrays import Floats, Ints, chunks
from finecast.emulation.tails import Tail
from finecast.fitting.link.conditioning import matrix_root
from finecast.inference.errors import Errors
from finecast.inference.measurements import Misfit
from finecast.inference.metric import Metric
from finecast.inference.rules import Rule, focus

LEAST_TRIALS, MISSES_SEEN, HELD_OUT_TRIALS = 20_000, 40, 960
# Beside the held-out runs, the simulation counts as this many.
RUNS_FOR_MEAN, RUNS_FOR_SPREAD = 2, 8
# Some points are hard for all the outputs at once, which adds this sd to the simulation's logs.
HARD_POINTS = 0.2
# A run that is held out has still shaped the correlation, through the errors at the others. This is added to its log.
OPTIMISM = np.array([[0], [0.1]])
# Of the chance that a combined rule loses the truth, this share is spent on the largest implausibility.
LARGEST_SHARE = 0.2
MOST_NUMBERS = 4_000_000
_SCORES = np.linspace(-6, 6, 1201)


class Choice(NamedTuple):
    """`keep` is the chance that the rule keeps the truth, and `runs_kept` the share of fine runs that it would."""

    rule: Rule
    cutoff: float
    keep: float
    runs_kept: float


@dataclass(frozen=True, eq=False)
class Truth:
    """Misfits at the true inputs. `region` holds the misfits at points over it, and `rest` is the other covariance.

    `slots` gives each measurement's output among those of `errors`.
    """

    errors: Errors
    slots: Ints
    region: Misfit
    rest: Floats
    rng: np.random.Generator

    def choose(self, order: int, multivariate: bool, cutoff: float | None, keep: float) -> Choice:
        """Set the cutoff by `keep`, or else find what the user's own cutoff keeps."""
        rule = self._under(self.errors.correlation, Rule(order, float(multivariate), np.diag(self.rest)))
        trials = int(max(min(LEAST_TRIALS, MOST_NUMBERS / len(self.slots)), MISSES_SEEN / (1 - keep)))
        (simulated, shares), held_out = self._simulate(rule, trials), self._held_out(rule) * np.exp(OPTIMISM)
        # One output's tail was learnt from these runs already. What is in doubt is how several go together.
        doubts = 1 - (1 - shares * (1 - 1 / self.errors.independent_outputs)) ** 2
        simulated = np.array([self._corrected(*each) for each in zip(simulated, held_out, doubts, strict=True)])
        if order and multivariate:
            ordered = np.quantile(simulated[0], 1 - LARGEST_SHARE * (1 - keep))
            joint = np.quantile(simulated[1], keep)
            rule = replace(rule, weight=float(ordered / joint))
        simulated, held_out = ((each * [[1], [rule.weight]]).max(axis=0) for each in (simulated, held_out))
        if cutoff is None:
            cutoff = float(np.quantile(simulated, keep))
        else:
            keep = float((simulated <= cutoff).mean())
        return Choice(rule, cutoff, keep, float((held_out <= cutoff).mean()) if held_out.size else np.nan)

    def _under(self, correlation: Floats, rule: Rule) -> Rule:
        if not rule.weight:
            return rule
        metric = Metric.of(self.region.sd, correlation[np.ix_(self.slots, self.slots)], self.rest)
        if not rule.order:
            return replace(rule, metric=metric)
        usual = np.sqrt((self.region.sd**2).mean(axis=0) + rule.variance)
        return replace(rule, directions=usual[:, None] * focus(metric, self.region.residual))

    def _misfits(self, errors: Floats) -> Misfit:
        """From the emulator's errors over their sds to whole misfits."""
        sd, units = self.region.sd[np.arange(len(errors)) % len(self.region.sd)], np.sqrt(np.diag(self.rest))
        root = units[:, None] * matrix_root(self.rest / np.outer(*2 * [np.where(units > 0, units, 1)]))
        return Misfit(sd * errors[:, self.slots] + self.rng.standard_normal(sd.shape) @ root.T, sd)

    def _simulate(self, rule: Rule, trials: int) -> tuple[Floats, Floats]:
        """`(part, trial)`, with each output's own heavy tail; and the share of each part that is the emulator's."""
        errors, found = self.errors, []
        root, quantiles = matrix_root(errors.correlation), Tail(errors.degrees).quantile(ndtr(_SCORES))
        for rows in chunks(trials, MOST_NUMBERS // len(self.slots)):
            normal = self.rng.standard_normal((rows.stop - rows.start, len(root))) @ root.T
            found.append(rule.parts(self._misfits(np.interp(normal, _SCORES, quantiles) * errors.scale)))
        simulated, without = np.hstack(found), rule.parts(self._misfits(np.zeros((1000, len(root)))))
        return simulated, (1 - (without**2).mean(axis=1) / ((simulated**2).mean(axis=1) + 1e-300)).clip(0, 1)

    def _held_out(self, rule: Rule) -> Floats:
        """`(part, trial)`: each fine run as the truth, many times observed, under a correlation that never saw it."""
        errors, found = self.errors, [np.empty((2, 0))]
        for fold in errors.folds:
            rows = np.repeat(np.nan_to_num(errors.fine[fold]), -(-HELD_OUT_TRIALS // len(errors.fine)), axis=0)
            found.append(self._under(errors.correlation_without(fold), rule).parts(self._misfits(rows)))
        return np.hstack(found)

    def _corrected(self, simulated: Floats, held_out: Floats, doubt: float) -> Floats:
        """Each trial moved, by the share `doubt`, to its own rank in what the held-out runs predict.

        That prediction is lognormal. Its mean and sd start from the simulation's, and stay uncertain.
        """
        if not (doubt > 1e-3 and simulated.any()):
            return simulated
        # A misfit can be near zero by luck, which says nothing of how large one can be.
        logs, seen = (np.log(np.maximum(each, np.quantile(simulated, 0.01))) for each in (simulated, held_out))
        runs, spread = len(self.errors.fine), logs.var() + (doubt * HARD_POINTS) ** 2
        gap, count = (seen.mean() - logs.mean() if runs else 0), runs + RUNS_FOR_MEAN
        squares = RUNS_FOR_SPREAD * spread + runs * ((seen.var() if runs else 0) + RUNS_FOR_MEAN * gap**2 / count)
        scale = np.sqrt(squares / (runs + RUNS_FOR_SPREAD) * (1 + 1 / count))
        ranks = (logs.argsort().argsort() + 0.5) / len(logs)
        steps = np.interp(ndtri(ranks), _SCORES, Tail(runs + RUNS_FOR_SPREAD).quantile(ndtr(_SCORES)))
        return simulated ** (1 - doubt) * np.exp(doubt * (logs.mean() + runs * gap / count + scale * steps))
