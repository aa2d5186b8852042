"""What the report shows of the partition, the designs and the tuning."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from finecast.designs.partition import Partition
from finecast.designs.problem import CRITERIA
from finecast.plots.designs import plot_design_sizes, plot_tuning
from finecast.plots.structure import plot_graph, plot_matrix
from finecast.plots.style import MOST_NAMED
from finecast.reporting.figures import image


def design_stages(
    partition: Partition | None,
    designs: pd.DataFrame | Mapping[str, pd.DataFrame] | None,
    tuning: xr.Dataset | None,
    sizes: pd.DataFrame | None,
) -> dict[str, Any]:
    """The values that `stages.html.jinja` needs. A stage that was not given is None."""
    named = designs if isinstance(designs, Mapping) else {} if designs is None else {"The design": designs}
    if not all(isinstance(points, pd.DataFrame) for points in named.values()):
        raise TypeError("designs must be a DataFrame of points, or a dict of them by name.")
    return {
        "partition": None if partition is None else _partition(partition),
        "designs": [_design(name, points) for name, points in named.items()],
        "tuning": None if tuning is None else _tuning(tuning),
        "sizes": None if sizes is None else _sizes(sizes),
    }


def _partition(partition: Partition) -> dict[str, Any]:
    return {
        "of": partition,
        "figures": [image(partial(plot, partition), 4.8, 4.8) for plot in (plot_graph, plot_matrix)],
    }


def _design(name: str, points: pd.DataFrame) -> dict[str, Any]:
    numbers = points.select_dtypes("number")
    about = points.attrs if points.attrs.get("runs") == len(points) else {}
    return {
        "name": name,
        "about": about and about | {"criterion": CRITERIA[about["criterion"]]},
        "labels": numbers.index.tolist(),
        "inputs": numbers.to_dict("list"),
    }


def _tuning(tuning: xr.Dataset) -> dict[str, Any]:
    height = 1.2 + 0.19 * min(getattr(tuning, "sizes", {}).get("output", 0), MOST_NAMED)
    figure = image(partial(plot_tuning, tuning), 8, height, keep_key=True)
    return {"figure": figure, "about": tuning.attrs, "outputs": tuning.to_dataframe().to_dict("index")}


def _sizes(sizes: pd.DataFrame) -> dict[str, Any]:
    return {"figure": image(partial(plot_design_sizes, sizes), 5.4, 3.6, keep_key=True), "rows": sizes.to_dict("index")}
