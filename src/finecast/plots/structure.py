"""Plots of a partition of the inputs, like the paper's Figure 1."""

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle

from finecast.arrays import evenly
from finecast.designs.partition import Partition
from finecast.plots import style

MOST_NAMED = 50
BORDER, INACTIVE = "0.2", "0.65"


def plot_graph(partition: Partition, ax: Axes | None = None) -> Axes:
    """The interaction graph on a circle: the border in black, each block in a colour, inactive inputs hollow."""
    _require_partition(partition)
    groups = [(partition.border, BORDER)] + [(block, _colour(i)) for i, block in enumerate(partition.blocks)]
    groups = [(names, colour) for names, colour in (*groups, (partition.inactive, INACTIVE)) if names]
    names = [name for own, _ in groups for name in own]
    colours = {name: colour for own, colour in groups for name in own}
    # Half a step is left empty between groups.
    steps = np.arange(len(names)) + np.repeat(np.arange(len(groups)), [len(own) for own, _ in groups]) / 2
    angles = np.pi / 2 - 2 * np.pi * steps / max(len(names) + len(groups) / 2, 1)
    places = dict(zip(names, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    ax, edges = style.axes(ax, 5.5, 5.5), list(partition.graph.edges)
    shades = [colours[b] if colours[a] == BORDER else colours[a] for a, b in edges]
    faint = float(np.clip(40 / max(len(edges), 1), 0.05, 0.7))
    lines = [(places[a], places[b]) for a, b in edges]
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=0.9, alpha=faint, zorder=1))
    for own, colour in groups:
        x, y = np.transpose([places[name] for name in own])
        fill = "white" if colour == INACTIVE else colour
        marker = "s" if colour == BORDER else "o"
        ax.scatter(x, y, s=min(70, 3000 / len(names)), c=fill, marker=marker, edgecolors=colour, zorder=2)
    for i in evenly(len(names), MOST_NAMED):
        x, y = 1.08 * places[names[i]]
        right = x > -1e-9
        ax.text(
            x,
            y,
            style.plain(names[i], 16),
            rotation=np.degrees(angles[i]) + 180 * (not right),
            rotation_mode="anchor",
            ha="left" if right else "right",
            va="center",
            fontsize="small",
        )
    ax.set(xlim=(-1.65, 1.65), ylim=(-1.65, 1.65), aspect="equal")
    ax.set_axis_off()
    return ax


def plot_matrix(partition: Partition, ax: Axes | None = None) -> Axes:
    """The bordered block diagonal matrix: a cell is filled where two inputs are active in one output."""
    _require_partition(partition)
    names, ax = partition.order, style.axes(ax, 5.5, 5.5)
    if names:
        cells = nx.to_numpy_array(partition.graph, names) + np.eye(len(names))
        ax.imshow(cells, cmap=ListedColormap(["white", "0.75"]), vmin=0, vmax=1, interpolation="nearest")
    _outline(ax, partition, 0, None)
    ticks = evenly(len(names), MOST_NAMED)
    labels = [style.plain(names[i], 16) for i in ticks]
    size = "small" if len(ticks) <= 25 else "xx-small"
    ax.set_xticks(ticks, labels, rotation=90, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)
    ax.spines[:].set_visible(True)
    return ax


def _require_partition(partition: object) -> None:
    if not isinstance(partition, Partition):
        raise TypeError(f"This needs the result of fc.partition, not a {type(partition).__name__}.")


def _colour(block: int) -> str:
    return style.COLOURS[block % len(style.COLOURS)]


def _outline(ax: Axes, partition: Partition, first: int, colour: str | None) -> None:
    """Rule off the border and box each block. An inner partition is drawn more lightly, in its block's colour."""
    start, end, edge = first - 0.5, first + len(partition.order) - 0.5, first + len(partition.border) - 0.5
    width = 0.8 if colour else 1.8
    if partition.border:
        ax.plot([start, end, np.nan, edge, edge], [edge, edge, np.nan, start, end], color=colour or BORDER, lw=width)
    for i, (block, inner) in enumerate(zip(partition.blocks, partition.inner, strict=True)):
        own = colour or _colour(i)
        ax.add_patch(Rectangle((edge, edge), len(block), len(block), fill=False, edgecolor=own, lw=width, zorder=3))
        if inner:
            _outline(ax, inner, round(edge + 0.5), own)
        edge += len(block)
