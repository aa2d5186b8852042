"""Plots of fits set against each other."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from finecast.arrays import evenly
from finecast.comparing.contrast import Contrast
from finecast.messages import DataError, require_option
from finecast.plots import style
from finecast.plots.predictions import SCORES

MOST_POINTS = 1000


def plot_comparison(table: pd.DataFrame, score: str = "crps", ax: Axes | None = None) -> Axes:
    """One score of `fc.compare` for each fit, two standard errors either way."""
    if not isinstance(table, pd.DataFrame) or "crps_se" not in table:
        raise DataError("This plots the table that fc.compare gives.")
    require_option("score", score, ("nrmse", "crps", "coverage"))
    ax = style.axes(ax, height=1.2 + 0.3 * len(table))
    for i, (_, row) in enumerate(table.iterrows()):
        ax.errorbar(row[score], i, xerr=2 * row[f"{score}_se"], elinewidth=1, **style.series(i))
    style.name_rows(ax, table.index.tolist())
    ax.set_xlabel(f"{SCORES['ncrps' if score == 'crps' else score]}, ± 2 standard errors")
    return ax


def plot_contrast(contrast: Contrast, ax: Axes | None = None) -> Axes:
    """One fit's multipliers against the other's, for every output and term."""
    if not isinstance(contrast, Contrast) or contrast.multipliers.empty:
        raise DataError("This plots the result of fc.contrast, for two fits that both have a link.")
    (a, b), ax, table = contrast.fits, style.axes(ax, 5, 4.5), contrast.multipliers
    table = table.iloc[evenly(len(table), MOST_POINTS)]
    apart = np.abs(table["gap"].to_numpy()) > 1
    groups = {"within one sd": table[~apart], "further apart": table[apart]}
    handles = {
        name: ax.plot(own[a, "rho"], own[b, "rho"], alpha=0.6, **style.series(i))[0]
        for i, (name, own) in enumerate(groups.items())
        if len(own)
    }
    ax.axline((1, 1), slope=1, **style.GUIDE)
    ax.set(title="Multipliers", xlabel=style.plain(a), ylabel=style.plain(b))
    style.legend(ax, list(handles.values()), list(handles))
    return ax
