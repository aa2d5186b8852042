"""A `Part` of sparse polynomial chaos: an expansion of the lowest level, and one of the difference if there are two."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from finecast.arrays import Floats, Ints
from finecast.data.inputs import Inputs
from finecast.data.outputs import OutputMap
from finecast.emulation.copies import copy_groups, shares
from finecast.emulation.expansions import MOST_DEGREE, MOST_FACTORS, MOST_TERMS, Expansion, polynomials
from finecast.emulation.joint import ErrorCorrelation, Noise
from finecast.emulation.tails import Tail, student_widening
from finecast.fitting.ladder import LEAST_RUNS
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.parts import Drawn, held_out_errors, learn_tail, ready
from finecast.fitting.preparation import Prepared
from finecast.messages import DataError, listed
from finecast.progress import track


@dataclass(frozen=True, eq=False)
class Chaos:
    """Each column is the sum of its `expansions`, of which the last is fitted to the fine runs `x`, `y`."""

    columns: Ints
    inputs: Inputs
    expansions: tuple[tuple[Expansion, ...], ...]
    x: Floats
    y: Floats
    tail: Tail

    @classmethod
    def learn(cls, inputs: Inputs, data: Prepared, tails: str) -> Self:
        columns, y = np.flatnonzero(data.linked | data.alone), data.fine.y
        runs = np.isfinite(y[:, columns]).sum(axis=0)
        if (runs < LEAST_RUNS).any():
            few = listed(data.outputs.names[j] for j in columns[runs < LEAST_RUNS])
            raise DataError(f"Polynomial chaos has no prior, so it needs {LEAST_RUNS} fine values of {few}.")
        coarse, fine, found = polynomials(inputs, data.coarse.x), polynomials(inputs, data.fine.x), []
        for j in track(columns.tolist(), "Choosing polynomials", len(columns)):
            below = (Expansion.learn(coarse, data.coarse.y[:, j]),) if data.linked[j] else ()
            known = np.where(np.isnan(data.paired[:, j]), below[0].moments(fine)[0], data.paired[:, j]) if below else 0
            found.append((*below, Expansion.learn(fine, y[:, j] - known)))
        part = cls(columns, inputs, tuple(found), data.fine.x, y[:, columns], Tail())
        least = student_widening(runs.min(initial=len(y)) - 1)
        errors = held_out_errors(part.held_out(), part.y)
        return replace(part, tail=learn_tail(tails, errors, shares(copy_groups(part.y)), least))

    @property
    def width(self) -> int:
        return 3 * self.x.shape[1] * (MOST_DEGREE + 1) + MOST_FACTORS * MOST_TERMS

    def _levels(self, column: int, coarse: Floats) -> Iterator[tuple[Expansion, Floats]]:
        """Each expansion, and its values where they are known."""
        own = self.expansions[column]
        return zip(own, [coarse[:, column], np.full(len(coarse), np.nan)][-len(own) :], strict=True)

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        each = polynomials(self.inputs, x)
        for j in chosen.tolist():
            parts = [np.where(np.isnan(v), own.moments(each), [v, 0 * v]) for own, v in self._levels(j, coarse)]
            yield Moments(*np.sum(parts, axis=0)[:, None])

    def held_out(self) -> Iterator[Moments]:
        each = polynomials(self.inputs, self.x)
        for (*_, last), y in zip(self.expansions, self.y.T, strict=True):
            yield Moments((y - last.errors)[None], last.moments(each)[1][None])

    @cached_property
    def error_correlation(self) -> ErrorCorrelation:
        return ErrorCorrelation.estimate((held_out_errors(self.held_out(), self.y), 1))

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        each, errors = polynomials(self.inputs, x), np.zeros((len(chosen), noise.draws, len(x)))
        whites = [self.error_correlation.white_noise(chosen, noise, len(x)) for _ in range(2)]
        for i, j in enumerate(chosen.tolist()):
            for (own, known), white in zip(self._levels(j, coarse), whites, strict=False):
                shared = noise.shared.standard_normal((noise.draws, own.root.shape[1]))
                errors[i] += own.drawn(each, shared, white[i]) * np.isnan(known)
        means = np.array([moments.mean for moments in self.predict(x, coarse, chosen)])
        return ready(means + errors * self.tail.stretches(noise.draws, noise.shared)[:, None])

    def analysis(self, outputs: OutputMap) -> xr.Dataset:
        """The moments and Sobol indices that the coefficients give."""
        mean, variance, left, counts = np.zeros((4, len(outputs.names)))
        indices, names = np.zeros((2, len(outputs.names), len(self.inputs.names))), np.flatnonzero(self.inputs.varying)
        for j, expansions in zip(self.columns.tolist(), self.expansions, strict=True):
            terms: Counter = Counter()
            for own in expansions:
                terms.update(own.by_term)
            mean[j], left[j], counts[j] = terms.pop(()), sum(own.variance for own in expansions), len(terms)
            variance[j] = left[j] + sum(value**2 for value in terms.values())
            for factors, value in terms.items():
                indices[int(len(factors) > 1) :, j, names[[i for i, _ in factors]]] += value**2 / variance[j]
        found = {"mean": outputs.centre + outputs.scale * mean, "variance": variance * outputs.scale**2}
        found |= {"unexplained": left / np.where(variance > 0, variance, np.nan), "terms": counts.astype(int)}
        variables: dict = {name: ("output", values) for name, values in found.items()}
        variables |= {name: (("output", "input"), own) for name, own in zip(("first", "total"), indices, strict=True)}
        labels = {"input": list(self.inputs.names), "transform": ("output", list(outputs.transforms))}
        return xr.Dataset(variables, outputs.coordinates() | labels)
