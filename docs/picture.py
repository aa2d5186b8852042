"""Draws the README's picture: python docs/picture.py"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import finecast as fc


def simulator(inputs, level):
    x = inputs["x"]
    rough = np.sin(11 * x) * (1 - x / 2) + x
    return {"y": 1.4 * rough + 0.6 + 0.3 * x**2 if level == "fine" else rough}


study, x = fc.Study({"x": (0, 1)}), np.linspace(0, 1, 200)
study.run(simulator, {"x": np.linspace(0, 1, 21)}, "coarse")
study.run(simulator, {"x": [0.05, 0.3, 0.55, 0.75, 0.95]}, "fine")
figure, axes = pyplot.subplots(1, 2, figsize=(9, 2.9), sharey=True, layout="constrained")
titles = {("fine",): "Five fine runs alone", study.levels: "With the coarse runs"}
for ax, (levels, title) in zip(axes, titles.items(), strict=True):
    fc.plot_slice(fc.fit(study, levels=levels), "y", "x", ax)
    fc.plot_runs(study.with_levels(levels), "y", "x", ax)
    ax.plot(x, simulator({"x": x}, "fine")["y"], "k:", linewidth=1.2, label="the fine simulator")
    ax.set_title(title)
    ax.label_outer()
axes[0].legend(frameon=False, fontsize="small")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
