"""Plots of the link between the levels."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from finecast.arrays import evenly
from finecast.checks.comparison import Fits, named_fits
from finecast.fitting.fit import Fit
from finecast.messages import DataError
from finecast.plots import style


def plot_multipliers(fits: Fits, output: str, ax: Axes | None = None, *, terms: int = 10) -> Axes:
    """The multipliers `ρ` of one output's largest `terms` and of `r0`, two sds either way, for one fit or several."""
    tables = {name: fit.trend(output) for name, fit in named_fits(fits).items() if fit.core.linked}
    tables = {name: table for name, table in tables.items() if "rho" in table}
    if not tables:
        raise DataError(f"{output!r} is not linked to a coarse simulator, so it has no multipliers.")
    sizes = next(iter(tables.values()))["coefficient"].iloc[1:].dropna().abs()
    shown = [*sizes.nlargest(terms).index, "r0"]
    ax, handles = style.axes(ax), []
    for i, table in enumerate(tables.values()):
        rows = table.reindex(shown)
        places = np.arange(len(shown)) + style.offset(i, len(tables))
        handles.append(ax.errorbar(rows["rho"], places, xerr=2 * rows["rho_sd"], elinewidth=1, **style.series(i)))
    ax.axvline(1, **style.GUIDE)
    style.name_rows(ax, shown)
    ax.set(title=style.plain(output), xlabel="Multiplier, ± 2 sd")
    style.legend(ax, handles, list(tables))
    return ax


def plot_shares(fit: Fit, ax: Axes | None = None) -> Axes:
    """Each component's share of how the difference between the levels varies, by output."""
    shares = fit.shares().drop(columns="offset", errors="ignore")
    return heat_map(shares, "Share of the difference", ax)


def heat_map(shares: pd.DataFrame, label: str, ax: Axes | None) -> Axes:
    """One row an output; of many, an even share."""
    total, shares = len(shares), shares.iloc[evenly(len(shares), style.MOST_NAMED)]
    ax = style.axes(ax, 7, 2 + 0.2 * len(shares))
    ax.set_ylabel(f"{len(shares)} of the {total:,} outputs" * (total > len(shares)))
    image = ax.imshow(shares, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label)
    labels = [style.plain(name) for name in shares.columns]
    style.name_rows(ax, shares.index.tolist())
    ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
    return ax
