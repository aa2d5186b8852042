"""The most probable stationary kernel, and perhaps its warp, by Newton's method.

The curvature is the average information (Gilmour, Thompson and Cullis, 1995), which costs little beside the gradient
and gives the evidence for a kernel as well.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.emulation.families import PROFILES, squared_distances
from finecast.emulation.kernels import Kernel
from finecast.emulation.likelihood import NOISY, Restricted
from finecast.emulation.warps import Warp, bow

# Prior sds: of each bend, and of the lengths of the swell and of each input's mixing.
BEND_SD, SWELL_SD, MIXING_SD = 0.12, 0.25, 0.45
MOST_STEPS, LONGEST_STEP, HALVINGS, SETTLED = 30, 3.0, 5, 0.15
# A nugget too small to matter has a flat posterior, about as wide as this curvature says.
LEAST_NUGGET_CURVATURE = 0.05


@dataclass(frozen=True, eq=False)
class Search:
    """A position is the bends, swell and mixing of the free inputs numbered `warped`, and then `Parameters`' own."""

    posterior: Restricted
    warped: Ints

    @property
    def template(self) -> Kernel:
        assert isinstance(self.posterior.parameters.template, Kernel)
        return self.posterior.parameters.template

    @cached_property
    def pairs(self) -> tuple[Ints, ...]:
        """From which input and into which, for each number of the mixing."""
        return tuple(self.warped[own] for own in np.nonzero(~np.eye(len(self.warped), dtype=bool)))

    @cached_property
    def warp_sds(self) -> Floats:
        count = len(self.warped)
        spread = max(count, 1) ** 0.5
        return np.repeat([BEND_SD, SWELL_SD / spread, MIXING_SD / spread], [count, count, len(self.pairs[0])])

    @cached_property
    def bounds(self) -> Floats:
        return np.vstack([np.outer(self.warp_sds, [-8, 8]), self.posterior.parameters.bounds]).T

    def best(self, start: Floats) -> State:
        """From the kernel's own parameters at `start`, and no warp."""
        state = State(self, np.append(0 * self.warp_sds, start))
        for _ in range(MOST_STEPS if np.isfinite(state.loss) else 0):
            before, state = state, state.improved()
            if before.loss - state.loss < SETTLED:
                break
        return state

    def mode(self) -> State:
        parameters = self.posterior.parameters
        found = self.best(parameters.start)
        # From long scales, quick wiggles pass for noise.
        if found.nugget > NOISY and (start := parameters.short_start()) is not None:
            return min(found, self.best(start), key=lambda state: state.loss)
        return found


class State:
    """One position of a search. `loss` is minus the log posterior."""

    def __init__(self, search: Search, position: Floats) -> None:
        self.search, self.position = search, position
        x, warped = search.posterior.parameters.seen[0], search.warped
        self.bends, self.swell, mixed, self.own = np.split(
            position, [len(warped), 2 * len(warped), len(search.warp_sds)]
        )
        self.weights, self.nugget = np.exp(self.own[:-1] / 2), float(np.exp(self.own[-1]))
        self.mixing = np.eye(x.shape[1])
        self.mixing[search.pairs] = mixed
        self.stretched = x * self.weights
        self.stretched[:, warped] += self.bends * self.weights[warped] * bow(x[:, warped])
        z = self.stretched @ self.mixing
        self.signal, self.slope = PROFILES[search.template.family](squared_distances(z, z))
        if len(warped):
            sd = np.exp(x[:, warped].clip(-1, 1) @ self.swell)
            sizes = np.outer(sd, sd)
            self.signal *= sizes
            self.slope *= sizes
        covariance = self.signal.copy()
        covariance.flat[:: len(z) + 1] += self.nugget
        self.solved = search.posterior.solve(covariance)
        penalty, by_prior = search.posterior.parameters.penalty(self.own)
        standard = position[: len(search.warp_sds)] / search.warp_sds
        self.by_prior = np.append(standard / search.warp_sds, by_prior)
        self.loss = self.solved.loss + penalty + standard @ standard / 2 if self.solved else np.inf

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        """The likelihood's gradient and average information."""
        solved = self.solved
        assert solved is not None
        warped, (source, target), x = self.search.warped, self.search.pairs, self.search.posterior.parameters.seen[0]
        # All but the swell and the nugget move the points by an amount each, in a direction that they share.
        z = self.stretched @ self.mixing
        along = z @ self.mixing.T
        amounts = np.hstack([self.weights[warped] * bow(x[:, warped]), self.stretched[:, source], self.stretched / 2])
        places = np.hstack([along[:, warped], z[:, target], along])
        pushes, both, misfit = solved.pushes[:, None], amounts * places, solved.misfit()

        def slope_times(columns: Floats) -> Floats:
            return self.slope @ (columns * pushes)

        moves = both * slope_times(np.ones(())) - places * slope_times(amounts) - amounts * slope_times(places)
        moves = 2 * (moves + slope_times(both))
        pulled = misfit * self.slope
        by_moves = 2 * (pulled.sum(axis=1) @ both - np.vecdot(places.T, (pulled @ amounts).T))
        inside = x[:, warped].clip(-1, 1)
        swells = inside * (self.signal @ pushes) + self.signal @ (inside * pushes)
        count, by_swell = len(warped), np.vecdot(misfit, self.signal) @ inside
        gradient = np.concatenate([by_moves[:count], by_swell, by_moves[count:], [self.nugget * misfit.trace() / 2]])
        return gradient, solved.information(
            np.hstack([moves[:, :count], swells, moves[:, count:], self.nugget * pushes])
        )

    @property
    def gradient(self) -> Floats:
        return self._derivatives[0] + self.by_prior

    @cached_property
    def curvature(self) -> Floats:
        found, sds = self._derivatives[1].copy(), self.search.warp_sds
        found[np.diag_indices(len(sds))] += sds**-2
        found[len(sds) :, len(sds) :] += self.search.posterior.parameters.curvature(self.own)
        found[-1, -1] += LEAST_NUGGET_CURVATURE
        return found

    def improved(self) -> Self:
        """One step on, or itself if no step helps."""
        gradient, (low, high) = self.gradient, self.search.bounds
        free = np.where(gradient > 0, self.position > low, self.position < high)
        damped = self.curvature + np.diag(np.abs(gradient) / LONGEST_STEP)
        step = np.zeros(len(gradient))
        step[free] = -np.linalg.solve(damped[np.ix_(free, free)], gradient[free])
        for _ in range(HALVINGS if -gradient @ step > SETTLED else 0):
            if (state := type(self)(self.search, (self.position + step).clip(low, high))).loss < self.loss:
                return state
            step /= 3
        return self

    @property
    def surprise(self) -> float:
        """Minus the log evidence by Laplace's method, up to what kernels of the same inputs and trend share."""
        if not self.solved:
            return np.inf
        return float(self.loss + np.linalg.slogdet(self.curvature)[1] / 2 + np.log(self.search.warp_sds).sum())

    @property
    def learnt(self) -> float:
        """How many of the parameters the runs have set, and not the prior."""
        return float(np.linalg.solve(self.curvature, self._derivatives[1]).trace())

    @property
    def kernel(self) -> Kernel:
        plain, warped = self.search.posterior.parameters.kernel(self.own), self.search.warped
        assert isinstance(plain, Kernel)
        if not len(warped):
            return plain
        weights = self.weights[warped]
        mixing = weights[:, None] * self.mixing[np.ix_(warped, warped)] / weights
        return replace(plain, warp=Warp(np.flatnonzero(plain.weights)[warped], self.bends, mixing, self.swell))
