"""Two small solvers, each on a coarse, a medium and a fine grid. The search for designs was not tuned on them."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

RIVER_INPUTS = {
    "speed": (0.6, 1.4),
    "slowing": (0, 0.5),
    "dispersion": (0.002, 0.02, "log"),
    "decay": (0, 1),
    "saturation": (0.5, 5, "log"),
    "exchange": (0.1, 2, "log"),
    "pools": (0.1, 0.6),
    "mass": (0.5, 1.5),
    "duration": (0.1, 0.4),
    "inflow": (0, 0.6),
}


def river(inputs, level):
    """A spill carried down a reach of unit length, with decay, dilution and side pools; 15 cells against 120."""
    cells, steps = {"coarse": (15, 135), "medium": (40, 400), "fine": (120, 2160)}[level]
    place = (np.arange(cells) + 0.5) / cells
    dt, speed = 2.4 / steps, inputs["speed"] * (1 - inputs["slowing"] * place)
    stream, pools, gauges = np.zeros(cells), np.zeros(cells), np.empty((steps, 3))
    for step in range(steps):
        spill = inputs["mass"] / inputs["duration"] * np.clip(inputs["duration"] / dt - step, 0, 1)
        padded = np.concatenate([[spill], stream, stream[-1:]])
        traded = inputs["exchange"] * (stream - pools)
        loss = inputs["decay"] * stream / (1 + stream / inputs["saturation"]) + inputs["inflow"] * place * stream
        spread = inputs["dispersion"] * cells**2 * np.diff(padded, 2)
        stream = stream + dt * (spread - speed * cells * np.diff(padded[:-1]) - inputs["pools"] * traded - loss)
        pools = pools + dt * traded
        gauges[step] = np.interp([0.3, 0.6, 0.9], place, stream)
    time, total = np.arange(1, steps + 1) * dt, gauges.sum(axis=0)
    measures = {"peak": gauges.max(axis=0), "dose": total * dt, "arrival": time @ gauges / total, "tail": gauges[-1]}
    return {f"{name}{i + 1}": value for name, values in measures.items() for i, value in enumerate(values)}


CHIPS = [(0.25, 0.3), (0.7, 0.25), (0.35, 0.75), (0.8, 0.7)]
BOARD_INPUTS = {
    **{f"power{i + 1}": (0.5, 1.5) for i in range(len(CHIPS))},
    "chip_size": (0.07, 0.14),
    "conductivity": (0.5, 2, "log"),
    "anisotropy": (0.5, 2, "log"),
    "strip": (2, 20, "log"),
    "strip_place": (0.35, 0.65),
    "cooling": (2, 12, "log"),
    "draught": (0, 0.8),
    "mounting": (0.5, 10, "log"),
}


def board(inputs, level):
    """Steady heat flow from four chips through a board with a copper strip; 7 × 7 cells against 42 × 42."""
    cells = {"coarse": 7, "medium": 17, "fine": 42}[level]
    x, y = np.meshgrid(*2 * [(np.arange(cells) + 0.5) / cells], indexing="ij")
    copper = np.clip(0.5 + (0.06 - np.abs(y - inputs["strip_place"])) * cells, 0, 1)
    k = inputs["conductivity"] * (1 + (inputs["strip"] - 1) * copper)
    step, same = sparse.diags([-1.0, 1.0], [0, 1], (cells - 1, cells)), sparse.identity(cells)
    faces = [
        (sparse.kron(step, same), inputs["anisotropy"] * 2 / (1 / k[1:] + 1 / k[:-1])),
        (sparse.kron(same, step), 2 / (1 / k[:, 1:] + 1 / k[:, :-1]) / inputs["anisotropy"]),
    ]
    mount = inputs["mounting"] / cells * (x < 1 / cells)
    losses = inputs["cooling"] * (1 + inputs["draught"] * (2 * x - 1)) / cells**2 + mount
    matrix = sum(across.T @ sparse.diags(face.ravel()) @ across for across, face in faces) + sparse.diags(
        losses.ravel()
    )
    chips = np.array(
        [np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * inputs["chip_size"] ** 2)).ravel() for a, b in CHIPS]
    )
    chips /= chips.sum(axis=1, keepdims=True)
    heat = spsolve(matrix.tocsc(), np.array([inputs[f"power{i + 1}"] for i in range(len(CHIPS))]) @ chips)
    outputs = {f"chip{i + 1}": value for i, value in enumerate(chips @ heat)}
    return outputs | {"hottest": heat.max(), "coolest": heat.min(), "spread": heat.std(), "sunk": mount.ravel() @ heat}
