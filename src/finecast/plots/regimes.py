"""Where a simulator's regimes lie."""

import numpy as np
from matplotlib.axes import Axes

from finecast.fitting.fit import Fit, require_fit
from finecast.messages import DataError
from finecast.plots import style


def plot_regimes(fit: Fit, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Each regime's runs, over the two inputs that most decide it. With one input, the output stands for the second."""
    require_fit(fit)
    split, name = fit.split_of(output)
    if split is None:
        raise DataError(
            "This fit found one regime, so there is no boundary to show."
            if output is None
            else f"{name!r} has one regime."
        )
    shown = np.argsort(-split.boundary.kernel.relevance)[:2]
    ax, columns, handles = style.axes(ax), np.flatnonzero(fit.inputs.varying)[shown], []
    for i, regime in enumerate(fit.regimes(name)):
        look, fine = style.series(i), regime.fine_runs
        if regime.core.linked and split.witness and len(shown) > 1:
            coarse = fit.inputs.decode(regime.core.linked.evidence.coarse.x)[:, columns]
            ax.scatter(coarse[:, 0], coarse[:, 1], 9, look["color"], alpha=0.55, linewidths=0)
        places = np.column_stack([fine.points[:, columns], fine.columns([name])])
        handles.append(ax.scatter(places[:, 0], places[:, 1], 30, look["color"], marker=look["marker"]))
    for which, column in zip("xy", columns, strict=False):
        ax.set(**{f"{which}scale": "log" if fit.inputs.logged[column] else "linear"})
    labels = [*(fit.inputs.names[column] for column in columns), name]
    ax.set(xlabel=style.plain(labels[0]), ylabel=style.plain(labels[1]))
    ax.set_title("Regimes; coarse runs are smaller" if split.witness and len(shown) > 1 else "Regimes of the fine runs")
    style.legend(ax, handles, [f"regime {i}" for i in range(len(handles))])
    return ax
