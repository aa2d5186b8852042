"""Steady heat along a tapered fin whose base is held at 1. It reads case.txt and writes result.csv."""

import sys
from pathlib import Path

case = {name: float(value) for name, value in map(str.split, Path("case.txt").read_text().splitlines())}
if case["taper"] > 0.6 and case["convection"] > 8 * case["conductivity"]:
    sys.exit("the tip is too thin to resolve")
cells = int(case["cells"])
faces = [case["conductivity"] * (1 - case["taper"] * i / cells) * cells**2 for i in range(cells)] + [0]
heat = [1.0] * (cells + 1)
for _ in range(30):
    # Each cell is a share of the one before it, found from the tip back.
    shares, beyond = [], 0.0
    for i in range(cells, 0, -1):
        loss = case["convection"] + case["radiation"] * heat[i] ** 3
        beyond = faces[i - 1] / (faces[i - 1] + faces[i] * (1 - beyond) + loss)
        shares.insert(0, beyond)
    for i, share in enumerate(shares):
        heat[i + 1] = share * heat[i]
Path("result.csv").write_text(f"heat,tip\n{faces[0] / cells * (1 - heat[1])},{heat[-1]}\n")
