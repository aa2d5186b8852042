"""What a forecast is taken over: points, and what is known there of the misfit to history."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from finecast.arrays import Floats
from finecast.data.region import Region
from finecast.data.tables import TableLike
from finecast.fitting.fit import Fit
from finecast.fitting.points import Points
from finecast.inference.match import Match
from finecast.inference.measurements import Measurements
from finecast.inference.posterior import Draws
from finecast.messages import ArgumentError, DataError

type Over = Match | xr.DataTree | TableLike | None


@dataclass(frozen=True)
class Target:
    """`sampled` points only stand for a distribution, where a table's are the thing itself.

    `before` are scaled points from the region where the `measurements` are used, which may be a `matched` one.
    `posterior` is set if the points are weighted by them.
    """

    name: str
    points: Points
    sampled: bool
    before: Floats | None = None
    measurements: Measurements | None = None
    posterior: Draws | None = None
    matched: bool = False

    @classmethod
    def read(cls, fit: Fit, over: Over, coarse: TableLike | None, count: int, rng: np.random.Generator) -> Self:
        if isinstance(over, str | os.PathLike) and Path(over).suffix == ".nc":
            raise DataError(f"{over}: open it first, a match with fc.load and a posterior with xarray.load_datatree.")
        if not (over is None or isinstance(over, Match | xr.DataTree)):
            points = fit.points_at(over, coarse)
            if not len(points):
                raise DataError("over= is a table with no points.")
            return cls("the points given", points, False)
        if coarse is not None:
            raise ArgumentError("coarse= goes with a table of points as over=.")
        if isinstance(over, xr.DataTree):
            draws = Draws.read(over, fit)
            points, measured = Points.scaled(draws.x, len(fit.outputs)), draws.measurements
            return cls("the posterior", points, True, draws.prior, measured, draws, over.attrs.get("prior") == "match")
        x = Region(fit.inputs, over).sample(count, rng)
        points = Points.scaled(x, len(fit.outputs))
        if over is None:
            return cls("the inputs' distribution", points, True)
        return cls("the match", points, True, x, over.wave.measurements.under(fit.output_map), matched=True)
