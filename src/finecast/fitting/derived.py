"""A `Part` for quantities that are computed from another fit's outputs, draw by draw."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import xarray as xr

from finecast.arrays import Floats, Ints, chunks
from finecast.data.fields.unstacking import unstack
from finecast.data.inputs import Inputs
from finecast.data.outputs import OutputMap
from finecast.emulation.joint import CommonNoise, Noise
from finecast.emulation.tails import Tail
from finecast.fitting.link.conditioning import Moments
from finecast.fitting.parts import Drawn, ready
from finecast.messages import DataError, require_known
from finecast.pickling import get_field_values
from finecast.progress import track

if TYPE_CHECKING:
    from finecast.fitting.fit import Fit

type Quantity = Callable[[Mapping[str, xr.DataArray]], Any]

SAMPLE = "sample"
MEMBERS, NUMBERS_AT_ONCE, HELD_OUT_AT_ONCE = 300, 4_000_000, 40_000_000


class Samples(Mapping[str, xr.DataArray]):
    """What a user's function is given. `values` are `(cell, sample)`, and `asked` collects the names that it reads."""

    def __init__(self, grids: Mapping[str, xr.DataArray], values: Floats, inputs: Mapping[str, Floats]) -> None:
        self.grids, self.values_, self.inputs = grids, values, inputs
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> xr.DataArray:
        require_known("field, output or input", [name], list(self))
        if name in self.inputs:
            return xr.DataArray(self.inputs[name], dims=SAMPLE)
        self.asked.add(name)
        grid = self.grids[name]
        values = self.values_[grid.fillna(0).to_numpy().astype(int)]
        values[grid.isnull().to_numpy()] = np.nan
        return xr.DataArray(np.moveaxis(values, -1, 0), grid.coords, (SAMPLE, *grid.dims), name, grid.attrs)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.grids, *self.inputs])

    def __len__(self) -> int:
        return len(self.grids) + len(self.inputs)


@dataclass(frozen=True, eq=False)
class Formulas:
    """The user's `functions` of some `outputs`."""

    functions: Mapping[str, Quantity]
    inputs: Inputs
    outputs: OutputMap

    def __getstate__(self) -> dict[str, Any]:
        # The user's functions are usually lambdas.
        return get_field_values(self) | {"functions": cloudpickle.dumps(self.functions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, functions=cloudpickle.loads(state["functions"]))

    @cached_property
    def grids(self) -> dict[str, xr.DataArray]:
        """The number of the output in each cell of each field."""
        numbers = xr.DataArray(np.arange(len(self.outputs.names), dtype=float), self.outputs.coordinates(), "output")
        return {name: unstack(numbers, name) for name in self.outputs.variables()}  # type: ignore[misc]

    def samples(self, x: Floats, standard: Floats) -> Samples:
        """From standard values `(output, draw, point)`."""
        points = np.tile(self.inputs.unscaled(x), (standard.shape[1], 1))
        values = self.outputs.decode_all(standard.reshape(len(standard), -1))
        return Samples(self.grids, values, dict(zip(self.inputs.names, points.T, strict=True)))

    def on(self, samples: Samples, names: list[str]) -> Floats:
        """`(quantity, sample)`."""
        found = np.empty((len(names), samples.values_.shape[1]))
        for row, name in zip(found, names, strict=True):
            result = self.functions[name](samples)
            if np.shape(result) != row.shape or getattr(result, "dims", (SAMPLE,)) != (SAMPLE,):
                raise DataError(
                    f"The function for {name!r} must give one number for each {SAMPLE!r}, but its result has the "
                    f"dimensions {getattr(result, 'dims', np.shape(result))}. Reduce by name, as in .sum('x')."
                )
            row[:] = result
        return found


@dataclass(frozen=True, eq=False)
class Derived:
    """`formulas` of the `needed` outputs of the `source`. `outputs` holds the results' own scaling."""

    source: Fit
    needed: Ints
    formulas: Formulas
    outputs: OutputMap
    tail = Tail()

    @property
    def columns(self) -> Ints:
        return np.arange(len(self.outputs.names))

    @property
    def width(self) -> int:
        return self.source.width + 20 * MEMBERS * (1 + len(self.columns))

    def _computed(self, x: Floats, drawn: Drawn, draws: int, chosen: Ints) -> Floats:
        """`(chosen, draw, point)`, a few points at a time."""
        found, names = np.empty((len(chosen), draws, len(x))), [self.outputs.names[j] for j in chosen]
        pieces = list(chunks(len(x), NUMBERS_AT_ONCE // (draws * len(self.needed))))
        for points in track(pieces, "Computing from drawn fields", len(pieces)):
            for some in chunks(draws, max(NUMBERS_AT_ONCE // len(self.needed), MEMBERS)):
                values = drawn(some, points)
                results = self.formulas.on(self.formulas.samples(x[points], values), names)
                found[:, some, points] = results.reshape(len(names), *values.shape[1:])
        for name in np.array(names)[~np.isfinite(found).all(axis=(1, 2))].tolist():
            raise DataError(
                f"The function for {name!r} is not finite for some draws. A drawn value can leave the simulator's "
                "range, so clip it in the function, or give that output a transform."
            )
        return (found - self.outputs.centre[chosen, None, None]) / self.outputs.scale[chosen, None, None]

    def _drawn(self, x: Floats, noise: Noise) -> Drawn:
        return self.source.drawn(x, np.full((len(x), len(self.source.outputs)), np.nan), self.needed, noise)

    def predict(self, x: Floats, coarse: Floats, chosen: Ints) -> Iterator[Moments]:
        """The same random numbers serve each point, so that its prediction does not depend on the others."""
        members = self._computed(x, self._drawn(x, CommonNoise.of(MEMBERS)), MEMBERS, chosen)
        return (Moments(own, 0 * own) for own in members)

    def draw(self, x: Floats, coarse: Floats, chosen: Ints, noise: Noise) -> Drawn:
        return ready(self._computed(x, self._drawn(x, noise), noise.draws, chosen))

    @cached_property
    def left_out(self) -> Floats:
        """`(quantity, member, fine run)`, from each cell's held-out distribution, tied as the source's draws are."""
        source, each = self.source, {j: own for _, j, own in self.source.held_out(self.needed)}
        x, cells = source.inputs.encode(source.fine_runs.points), [each[j] for j in self.needed.tolist()]
        found, chances = np.full((len(self.columns), MEMBERS, len(x)), np.nan), (np.arange(MEMBERS) + 0.5) / MEMBERS
        runs = np.flatnonzero(np.all([np.isfinite(own.means + own.variances).all(axis=0) for own in cells], axis=0))
        if not len(runs):
            return found
        # At a run itself there is no error to draw.
        beside, plain = (x[:1] + x[-1:] + source.inputs.place(0 * x[:1] + 0.1)) / 3, replace(source, splits=())
        drawn = replace(self, source=plain)._drawn(beside, CommonNoise.of(MEMBERS))(slice(None), slice(None))
        ranks, members = drawn.argsort(axis=1).argsort(axis=1), np.random.default_rng(0).permutation(chances)[:, None]
        steps = {tail: tail.quantile(chances) for tail in {own.tail for own in cells}}
        for piece in chunks(len(runs), HELD_OUT_AT_ONCE // (MEMBERS * len(cells))):
            some = runs[piece]
            pairs = zip(cells, ranks, strict=True)
            values = np.array([own.at(some).sample(members, steps[own.tail][rank]) for own, rank in pairs])
            found[:, :, some] = self._computed(x[some], ready(values), MEMBERS, self.columns)
        return found

    def held_out(self) -> Iterator[Moments]:
        return (Moments(own, 0 * own) for own in self.left_out)
