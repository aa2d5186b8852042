"""Print the figures in the reservoir's manual. Takes about a minute."""

import time

import numpy as np
import pandas as pd
from scipy.stats import qmc

from finecast_models.reservoir import INPUTS, simulate
from finecast_models.reservoir.case import STEP_ENDS, build_reservoir
from finecast_models.reservoir.outputs import read_outputs
from finecast_models.reservoir.solver import run


def inputs_at(unit_point: np.ndarray) -> dict[str, float]:
    low, high = INPUTS["low"], INPUTS["high"]
    is_log = INPUTS["scale"] == "log"
    values = np.where(is_log, low * (high / low) ** unit_point, low + (high - low) * unit_point)
    return dict(zip(INPUTS["name"], values, strict=True))


def run_all(design: np.ndarray, level: str, label: str) -> pd.DataFrame:
    rows, milliseconds = [], []
    for inputs in map(inputs_at, design):
        start = time.process_time()
        rows.append(simulate(inputs, level))
        milliseconds.append(1000 * (time.process_time() - start))
    print(f"{level}, {label}: median {np.median(milliseconds):.0f} ms, slowest {max(milliseconds):.0f} ms")
    return pd.DataFrame(rows)


def summarise(label: str, values: pd.Series) -> None:
    print(f"{label}: least, quartiles, most", *(f"{each:.3g}" for each in values.quantile(np.arange(5) / 4)))


def main() -> None:
    centre = np.full(len(INPUTS), 0.5)
    simulate(inputs_at(centre), "coarse")  # compile before timing
    design = qmc.LatinHypercube(len(INPUTS), rng=1).random(150)
    coarse, fine = (run_all(design, level, "hypercube") for level in ("coarse", "fine"))
    corners = np.random.default_rng(1).integers(0, 2, (40, len(INPUTS)))
    for level in ("coarse", "fine"):
        run_all(corners, level, "corners")
    spread = fine.std()
    summarise("Coarse-fine correlation", coarse.corrwith(fine))
    print("Share of fine values that are zero:", (fine == 0).to_numpy().mean())

    slopes = np.linalg.lstsq(design - design.mean(axis=0), (fine - fine.mean()) / spread)[0]
    shares = pd.DataFrame(slopes**2 / (slopes**2).sum(axis=0), index=INPUTS["name"])
    summarise("Share of the four strongest inputs", shares.apply(lambda share: share.nlargest(4).sum()))
    print("Largest share of each input:", shares.max(axis=1).round(3).to_dict())

    # Fourth differences cancel a smooth trend and multiply the variance of noise by 70.
    line = centre + np.linspace(0, 0.1, 21)[:, None] * (design[0] - centre)
    for level in ("coarse", "fine"):
        noise = np.sqrt((np.diff(run_all(line, level, "line"), 4, axis=0) ** 2).mean(axis=0) / 70)
        summarise(f"Noise over spread, {level}", noise / spread)

    reservoir = build_reservoir(inputs_at(centre), "fine")
    short_steps = np.linspace(0, STEP_ENDS[-1], 8 * len(STEP_ENDS) + 1)[1:]
    refined = read_outputs(reservoir, {state.day: state for state in run(reservoir, short_steps)})
    change = pd.Series(refined) - pd.Series(simulate(inputs_at(centre), "fine"))
    summarise("Change with steps an eighth as long, over spread", change.abs() / spread)


if __name__ == "__main__":
    main()
