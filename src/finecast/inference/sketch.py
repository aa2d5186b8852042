"""A small network that imitates a fit's means and sds, hundreds of times faster, with an error that is measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finecast.arrays import Floats, Ints, chunks
from finecast.emulation.layers import Layers, Schedule, train
from finecast.fitting.fit import Fit
from finecast.inference.measurements import Measurements
from finecast.progress import progress

LEARNT_POINTS, CHECKED_POINTS = 2048, 384
POINTS = LEARNT_POINTS + CHECKED_POINTS
SCHEDULE = Schedule((128, 128, 128), steps=3500, decay=0.15, sparsity=0.01)
# A fit is quick enough as it is up to this many outputs. Each `MEMBERS_AS_OUTPUT` draws of θ cost as one more.
QUICK_OUTPUTS, MEMBERS_AS_OUTPUT = 5, 50
# A sketch may stand in for its fit if it adds no more than this share to the variance of a misfit, on average.
MOST_ADDED = 0.1
LEAST_LOG_SD = -7


def is_quick(fit: Fit, columns: Ints) -> bool:
    if fit.derived:
        return False
    if np.isin(columns, fit.jumping).any():
        # A smooth sketch would blur a jump.
        return True
    if fit.reduced:
        return is_quick(fit.core, fit.reduced.scores_of(columns))
    members = len(fit.linked.theta) if fit.linked else 1
    if fit.alone and fit.alone.members:
        return len(columns) == 1
    # A link draws on every coarse output, so it evaluates them all.
    outputs = max(len(columns), len(fit.linked.columns) if fit.linked else 0)
    return outputs * (1 + members // MEMBERS_AS_OUTPUT) <= QUICK_OUTPUTS


@dataclass(frozen=True, eq=False)
class Sketch:
    """The network goes from standardised points to each output's mean and log sd, standardised in turn.

    `checked` are points that it did not learn from, and `exact` the fit's means and sds there.
    """

    layers: Layers
    into: Floats
    out_of: Floats
    checked: Floats
    exact: Floats

    @classmethod
    def learn(cls, x: Floats, mean: Floats, sd: Floats) -> Self:
        """From the fit's moments at points, of which the last few only check it."""
        log_sd = np.log(sd)
        y = np.hstack([mean, np.maximum(log_sd, np.median(log_sd, axis=0) + LEAST_LOG_SD)])
        spreads = np.append(mean.std(axis=0), np.maximum(y[:, mean.shape[1] :].std(axis=0), 1))
        into, out_of = np.array([x.mean(axis=0), x.std(axis=0) + 1e-12]), np.array([y.mean(axis=0), spreads + 1e-12])
        inputs, y, learnt = (x - into[0]) / into[1], (y - out_of[0]) / out_of[1], np.arange(len(x) - CHECKED_POINTS)
        with progress("Sketching the fit", 1):
            layers = train(inputs, y, np.ones(y.shape[1]), [learnt], [0], SCHEDULE)
        # Least squares finishes the last layer far more exactly than small steps do.
        hidden = np.column_stack([layers.last_hidden(inputs[learnt])[0], np.ones(len(learnt))])
        last = np.linalg.solve(hidden.T @ hidden + 1e-5 * np.eye(hidden.shape[1]), hidden.T @ y[learnt])
        layers.weights[-1][0], layers.biases[-1][0] = last[:-1], last[-1]
        return cls(layers, into, out_of, x[len(learnt) :], np.array([mean, sd])[:, len(learnt) :])

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        inputs = ((x - self.into[0]) / self.into[1]).astype(np.float32)
        y = np.concatenate([self.layers(inputs[rows])[0] for rows in chunks(max(len(x), 1), 512)])
        mean, log_sd = np.hsplit(y * self.out_of[1] + self.out_of[0], 2)
        return mean, np.exp(np.minimum(log_sd, 50))

    def blur(self, measurements: Measurements) -> Floats:
        """The covariance that its own error adds to a misfit."""
        errors = measurements.misfit(*self.moments(self.checked)).residual - measurements.misfit(*self.exact).residual
        products = errors.T @ errors / len(errors)
        apart = min(len(products) / (4 * len(errors)), 0.5)
        return (1 - apart) * products + apart * np.diag(np.diag(products))

    def added(self, measurements: Measurements) -> float:
        """Its error's variance over the rest of a misfit's, averaged over the measurements."""
        sd = measurements.misfit(*self.exact).sd
        rest = np.median(sd**2, axis=0) + np.diag(measurements.noise + measurements.systematic)
        return float((np.diag(self.blur(measurements)) / rest).mean())
