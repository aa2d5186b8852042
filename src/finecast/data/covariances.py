"""A covariance between outputs, labelled by their names."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import Floats, Ints
from finecast.data.observed import output_names
from finecast.data.reading.schema import TableSchema
from finecast.data.tables import read_table
from finecast.messages import DataError, listed

type CovarianceLike = str | os.PathLike[str] | pd.DataFrame | xr.DataArray

# As correlations. A matrix that was saved to a few digits is forgiven this much.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Covariance:
    """In the outputs' own units. An output that it does not name has no variance.

    The `matrix` may be just its diagonal, since a whole one for a field's cells would not fit in memory.
    """

    outputs: tuple[str, ...]
    matrix: Floats

    @classmethod
    def independent(cls, outputs: Sequence[str], sds: Floats) -> Self:
        return cls(tuple(outputs), np.diag(sds**2))

    def between(self, rows: Sequence[str], columns: Sequence[str]) -> Floats:
        return self._entries(*np.ix_(self._positions(rows), self._positions(columns)))

    def variances(self, names: Sequence[str]) -> Floats:
        return self._entries(*2 * [self._positions(names)])

    def _positions(self, names: Sequence[str]) -> Ints:
        return pd.Index(self.outputs, dtype=object).get_indexer(list(names))

    def _entries(self, rows: Ints, columns: Ints) -> Floats:
        rows, columns = np.broadcast_arrays(rows, columns)
        found, named = np.zeros(rows.shape), (rows >= 0) & (columns >= 0)
        i, j = rows[named], columns[named]
        found[named] = self.matrix[i, j] if self.matrix.ndim == 2 else self.matrix[i] * (i == j)
        return found

    def over(self, other: Covariance) -> Covariance:
        """Both together. Where they name the same output, this one stands."""
        rest = [name for name in other.outputs if name not in self.outputs]
        names = (*self.outputs, *rest)
        kept = np.arange(len(names)) >= len(self.outputs)
        return Covariance(names, self.between(names, names) + other.between(names, names) * np.outer(kept, kept))


def read_covariance(source: CovarianceLike, outputs: Collection[str], role: str) -> Covariance:
    """A table with a column for each output, and a row for each, named in the index or in a column `output`."""
    if isinstance(source, xr.DataArray) and source.ndim == 2:
        source = pd.DataFrame(source.values, *(source[dim].values for dim in source.dims))
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(
            f"{role}= must be a covariance matrix labelled by output: a square DataFrame, a DataArray or a file. "
            f"It is of type {type(source).__name__}. Independent errors can be sds in the observed table."
        )
    label = "output" if "output" not in outputs else "row"
    if isinstance(source, pd.DataFrame) and source.shape[0] == source.shape[1]:
        source = source.rename_axis(index=label, columns=None)
    table = read_table(source, TableSchema(role, (), [label, *outputs], label, has_summary_rows=False))
    columns = [name for name in table.columns if name in outputs]
    table.require([label], columns)
    rows = output_names(table, label, outputs)
    table.warn_ignored_columns(
        [name for name in table.columns if name != label and name not in outputs], "not an output"
    )
    if sorted(rows) != sorted(columns) or not rows:
        odd = listed(sorted({*rows} ^ {*columns}) or [name for name in rows if rows.count(name) > 1][:1])
        raise DataError(f"{table.source}: it needs one row and one column for each of its outputs, unlike {odd}.")
    return Covariance(tuple(rows), _possible(table.numbers(rows), rows, table.source))


def _possible(matrix: Floats, names: list[str], source: str) -> Floats:
    def refuse(problem: str) -> DataError:
        return DataError(f"{source}: it is not a covariance matrix, as {problem}.")

    for i, j in np.argwhere(~np.isfinite(matrix)):
        raise refuse(f"the cell of {names[i]!r} and {names[j]!r} is empty or infinite")
    for i in np.flatnonzero(np.diag(matrix) < 0):
        raise refuse(f"the variance of {names[i]!r} is negative")
    sizes = np.outer(*2 * [np.sqrt(np.diag(matrix))])
    for i, j in np.argwhere(np.abs(matrix - matrix.T) > TOLERANCE * sizes):
        raise refuse(f"it is not symmetric in {names[i]!r} and {names[j]!r}")
    for i, j in np.argwhere(np.abs(matrix) > (1 + TOLERANCE) * sizes):
        raise refuse(f"the correlation of {names[i]!r} and {names[j]!r} is beyond 1 or -1")
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.where(sizes > 0, sizes, 1))
    if values[0] < -TOLERANCE * np.sqrt(len(names)):
        worst = np.abs(vectors[:, 0])
        raise refuse(f"the correlations of {listed(np.array(names)[worst > worst.max() / 3])} cannot all hold at once")
    return (matrix + matrix.T) / 2 if values[0] >= 0 else (vectors * values.clip(0)) @ vectors.T * sizes
