"""What the report shows of fields: each as a whole, and not cell by cell."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from finecast.data.fields.cells import by_variable
from finecast.fitting.fit import Fit
from finecast.plots.fields import plot_field
from finecast.reporting.figures import grid_image


def field_rows(fit: Fit, diagnosis: xr.Dataset) -> list[dict[str, Any]]:
    """The values that `fields.html.jinja` needs."""
    rows, gridded = [], by_variable(fit.output_map.places or fit.outputs)
    for block in fit.reduced.fields if fit.reduced else ():
        own = diagnosis.isel(output=block.columns)
        checked = bool(own["nrmse"].notnull().any())
        # Cells that hardly vary would rule a plain mean of the cells' own ratios.
        weights = ((own["rmse"] / own["nrmse"]) ** 2 if block.name in gridded else own["nrmse"] * 0 + 1).fillna(0)
        shown = checked and block.name in gridded
        rows.append(
            {
                "name": block.name,
                "cells": len(block.columns),
                "rank": len(block.scores),
                "error": float((own["nrmse"] ** 2).weighted(weights).mean() ** 0.5) if checked else np.nan,
                "coverage": own["coverage"].to_series().mean(),
                "overconfident": float((own["verdict"] == "overconfident").mean()),
                "figure": grid_image(partial(plot_field, own, block.name), 9.5, 4) if shown else None,
            }
        )
    return rows
