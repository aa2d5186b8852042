"""Coarse fields on the fine level's grid, so that the levels have the same outputs."""

import math
from collections import ChainMap
from collections.abc import Collection

import numpy as np

from finecast.arrays import Floats
from finecast.data.fields.cells import by_variable, cells_by_variable, grid_of, gridded, variable_of
from finecast.data.runs import Runs
from finecast.data.study import Study
from finecast.messages import DataError, listed


def on_fine_grids(study: Study, chosen: Collection[str] | None) -> tuple[Study, tuple[str, ...]]:
    """The study with its coarse fields, or the chosen ones, on their finest grids; and those that had to be moved."""
    cells = [_cells(study, level) for level in study.levels]
    fine = dict(ChainMap(*cells[::-1]))
    asked = fine if chosen is None else {*chosen, *map(variable_of, chosen)}
    differing = {v for own in cells for v, names in own.items() if v in asked and set(names) != set(fine[v])}
    wanted = {v: names for v, names in fine.items() if v in differing}
    # The same study is kept if it can be, since what was learnt from it is remembered.
    moved = study.mapped(lambda _, runs: _on_grids(runs, wanted))
    return moved if wanted else study, tuple(wanted)


def _cells(study: Study, level: str) -> dict[str, list[str]]:
    names = list(dict.fromkeys(name for runs in study.batches(level) for name in runs.outputs))
    return cells_by_variable(names)


def _on_grids(runs: Runs, wanted: dict[str, list[str]]) -> Runs:
    """Interpolate some variables onto the cells `wanted` of them."""
    parts, kept = [], np.ones(len(runs.outputs), dtype=bool)
    for variable, columns in by_variable(runs.outputs).items():
        own = [runs.outputs[j] for j in columns]
        if variable in wanted and set(own) != set(wanted[variable]):
            kept[columns] = False
            parts.append((wanted[variable], _interpolated(variable, runs.values[:, columns], own, wanted[variable])))
    if not parts:
        return runs
    parts.insert(0, ([name for name, stays in zip(runs.outputs, kept, strict=True) if stays], runs.values[:, kept]))
    return Runs(runs.points, np.hstack([part for _, part in parts]), tuple(n for names, _ in parts for n in names))


def _interpolated(variable: str, values: Floats, own: list[str], wanted: list[str]) -> Floats:
    (grid, old), (new, positions) = gridded(values, own), grid_of(wanted)
    if set(old) != set(new):
        raise DataError(
            f"The field {variable!r} has the wrong shape: its dimensions are {listed(old)} at the coarse level, "
            f"and {listed(new)} at the fine one."
        )
    grid = grid.transpose(0, *(1 + list(old).index(dim) for dim in new))
    for axis, dim in enumerate(new, 1):
        place = _places(old[dim], new[dim])
        below, above = (np.take(grid, np.nan_to_num(end(place)).astype(int), axis) for end in (np.floor, np.ceil))
        share = np.expand_dims(place % 1, tuple(range(1, grid.ndim - axis)))
        # Beside a hole in the grid, the neighbour on the other side stands alone.
        below, above = np.where(np.isnan(below), above, below), np.where(np.isnan(above), below, above)
        grid = below + share * (above - below)
    return grid.reshape(len(grid), math.prod(grid.shape[1:]))[:, positions]


def _places(old: np.ndarray, new: np.ndarray) -> Floats:
    """Where each new coordinate lies among the old ones' positions. Past their ends it is the nearest."""
    if object in (old.dtype, new.dtype):
        return np.array([old.tolist().index(value) if value in old.tolist() else np.nan for value in new.tolist()])
    if all(own.dtype.kind == "i" and np.array_equal(own, np.arange(len(own))) for own in (old, new)):
        # Bare arrays are cells over one and the same region.
        old, new = (old + 0.5) / len(old), (new + 0.5) / len(new)
    along, wanted = (own.astype(np.result_type(old, new)).astype(float) for own in (old, new))
    return np.interp(wanted, np.sort(along), np.argsort(along))
