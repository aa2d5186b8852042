"""The outputs, from the summary files that Flow writes."""

from pathlib import Path

import numpy as np
import resfo

CASE = "RIDGE"
DAYS = {"": 540, ".late": 1080}
NAMES = {
    "FPR": "pre",
    "FOPT": "oiltot",
    "WBHP": "bhp",
    "WOPR": "oilrt",
    "WOPT": "oiltot",
    "WWPT": "wattot",
    "WWCT": "wct",
    "WGOR": "gor",
    "WGIT": "gasinjtot",
}
FORECAST = ("oiltot", "wattot", "pre")


def read(folder: Path) -> dict[str, float]:
    """Named like `W1.oilrt` at day 540, and like `W1.oiltot.late` at day 1,080."""
    header = {key.strip(): np.asarray(values) for key, values in resfo.read(folder / f"{CASE}.SMSPEC")}
    keys, wells = ([text.decode().strip() for text in header[name]] for name in ("KEYWORDS", "WGNAMES"))
    steps = np.array([values for key, values in resfo.read(folder / f"{CASE}.UNSMRY") if key.strip() == "PARAMS"])
    days, found = steps[:, keys.index("TIME")], {}
    if days[-1] < max(DAYS.values()):
        raise ValueError(f"the simulation stopped at day {days[-1]:g}")
    for suffix, day in DAYS.items():
        for key, well, value in zip(keys, wells, steps[np.abs(days - day).argmin()], strict=True):
            if key in NAMES and (not suffix or NAMES[key] in FORECAST):
                found[f"{well if key.startswith('W') else 'field'}.{NAMES[key]}{suffix}"] = float(value)
    return found
