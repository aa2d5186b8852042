"""Plots of a history match."""

import itertools
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import FigureBase
from matplotlib.ticker import FixedLocator, NullLocator

from finecast.arrays import Floats, evenly, single_threaded_blas
from finecast.data.distributions import BEYOND_RANGE
from finecast.data.region import Region
from finecast.inference.match import Match
from finecast.inference.projections import Projections, narrowing
from finecast.messages import DataError, as_names, require_known
from finecast.plots import style
from finecast.plots.style import MOST_NAMED

USUAL_INPUTS, MOST_INPUTS, WAVE_POINTS = 5, 10, 300
ACROSS_CUTOFF = LinearSegmentedColormap.from_list(
    "", [(0, "#2d004b"), (0.5, "#d8daeb"), (0.5, "#fdb863"), (1, "#7f3b08")]
)


def plot_match(
    match: Match, inputs: Iterable[str] | None = None, figure: FigureBase | None = None, *, ax: style.Panels = None
) -> np.ndarray:
    """By pairs of inputs: the least implausibility above the diagonal, and the optical depth on and below it.

    By default the inputs are the five that the match narrows most.
    """
    require_match(match)
    known, seen = match.inputs.varying_names, Projections(match, np.random.default_rng(match.seed))
    if inputs is not None:
        require_known("input that varies, called", names := as_names(inputs), known)
        if not 0 < len(names) <= MOST_INPUTS:
            raise DataError(f"inputs= must name 1 to {MOST_INPUTS} inputs.")
    with single_threaded_blas():
        narrowest = np.sort(np.argsort(-narrowing(seen.shares))[:USUAL_INPUTS]).tolist()
        shown = narrowest if inputs is None else [known.index(name) for name in names]
        pairs = {(a, b): [shown[b], shown[a]] for a, b in itertools.combinations(range(len(shown)), 2)}
        depths, least = ({at: measure(pair) for at, pair in pairs.items()} for measure in (seen.depth, seen.least))
    # An unbounded input's outer cells have to end somewhere.
    rarest = BEYOND_RANGE * (seen.edges[-1] - seen.edges[0])
    edges = match.inputs.quantiles(seen.edges.clip(rarest, 1 - rarest)).T[match.inputs.varying][shown]
    logged, count = match.inputs.logged[match.inputs.varying][shown].tolist(), len(shown)
    figure, grid = style.grid(figure or ax, count, count, 2.5 + 1.3 * count, 1.8 + 1.2 * count)
    deep = ScalarMappable(Normalize(0, max((each.max() for each in depths.values()), default=0) or 1), "Blues")
    near = ScalarMappable(Normalize(0, 2 * match.cutoff), ACROSS_CUTOFF)
    for a, b in pairs:
        grid[b, a].pcolormesh(edges[a], edges[b], depths[a, b], norm=deep.norm, cmap=deep.cmap)
        grid[a, b].pcolormesh(edges[b], edges[a], least[a, b].T, norm=near.norm, cmap=near.cmap)
    for (row, column), panel in np.ndenumerate(grid):
        style.input_axis(panel, "x", edges[column], logged[column])
        if row == column:
            panel.stairs(seen.depth([shown[row]]), edges[row], fill=True, color=style.COLOURS[0], alpha=0.6)
            panel.set_ylim(bottom=0)
        else:
            style.input_axis(panel, "y", edges[row], logged[row])
        panel.set(xlabel=style.plain(known[shown[column]], 18), ylabel=style.plain(known[shown[row]], 18))
        panel.label_outer(remove_inner_ticks=True)
    grid[0, 0].set_ylabel("Optical depth")
    if pairs:
        figure.colorbar(deep, ax=grid[count // 2 :], shrink=0.9, aspect=16, label="Optical depth")
        label = f"Least implausibility\n(cutoff {match.cutoff:.3g})"
        figure.colorbar(near, ax=grid[: count // 2], shrink=0.9, aspect=16, extend="max", label=label)
    return grid


def plot_waves(match: Match, outputs: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """The emulator's means against the last wave's observations, before any wave and after each.

    A bar holds 95% of the region's points. Distances are in the last wave's sds, and its ±2 is grey.
    """
    require_match(match)
    measured, names = match.wave.measurements, match.outputs if outputs is None else as_names(outputs)
    require_known("observed output", names, match.outputs)
    rows = np.flatnonzero(np.isin(measured.names, list(names)))
    rows = rows[evenly(len(rows), MOST_NAMED)] if outputs is None else rows
    stages = {"before": (match.waves[0], None)} | {f"wave {i}": (m, m) for i, m in enumerate(match.waves, 1)}
    stages = {name: pair for name, pair in stages.items() if not (pair[1] and pair[1].empty)}
    ax, handles = style.axes(ax, 7, 1.5 + 0.09 * len(rows) * (len(stages) + 1)), []
    with single_threaded_blas():
        sd = np.sqrt(np.median(match.wave.misfit(match.nearest).sd ** 2, axis=0) + match.wave.rule.variance)[rows]
        for i, (source, within) in enumerate(stages.values()):
            means = _means(source, within, [measured.names[k] for k in rows])
            low, middle, high = np.quantile((means - measured.value[rows]) / sd, [0.025, 0.5, 0.975], axis=0)
            look: dict = style.series(i - 1) | {"fillstyle": "full", "markersize": 3} | ({} if i else {"color": "0.5"})
            places = np.arange(len(rows)) + style.offset(i, len(stages))
            handles.append(ax.errorbar(middle, places, xerr=[middle - low, high - middle], elinewidth=1, **look))
    ax.axvspan(-2, 2, **style.BAND)
    ax.axvline(0, **style.GUIDE)
    style.name_rows(ax, [measured.names[k] for k in rows])
    ax.set_xscale("asinh", linear_width=3)
    steps = [2, 5, 10, 20, 50, 100] if np.abs(ax.get_xlim()).max() < 150 else 10.0 ** np.arange(1, 13)
    ax.xaxis.set(major_locator=FixedLocator([0, *steps, *np.negative(steps)]), minor_locator=NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlabel="Emulated less observed, in sds")
    style.legend(ax, handles, list(stages))
    return ax


def _means(source: Match, within: Match | None, names: list[str]) -> Floats:
    """`(point, name)` from the fit of one wave, which may lack some outputs."""
    fit = source.wave.fit
    x, had = Region(fit.inputs, within).sample(WAVE_POINTS, np.random.default_rng(0)), {*names} & {*fit.outputs}
    columns = np.flatnonzero([name in had for name in fit.outputs])
    means = {fit.outputs[j]: own for j, own in zip(columns.tolist(), fit.centres(x, columns).T, strict=True)}
    return np.column_stack([means.get(name, np.full(len(x), np.nan)) for name in names])


def require_match(match: object) -> None:
    if not isinstance(match, Match):
        raise TypeError(f"This needs the Match that fc.history_match gives, not a {type(match).__name__}.")
