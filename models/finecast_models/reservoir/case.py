"""The field under one set of multipliers: its rock, fluids, faults, wells and schedule."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .fluids import Fluids
from .geology import CREST, LOWER_ZONE, SHAPE, STREAK_LAYERS, base_rock
from .grid import Fault, build_grid
from .rock import Rock
from .solver import Reservoir
from .units import GRAVITY, YEAR
from .wells import INJECTS, PRODUCES, Boundary, vertical_well, western_aquifer

LAYERS = {"coarse": 2, "fine": SHAPE[2]}
PRODUCERS = {"W1": (3, 2), "W2": (3, 9), "W3": (12, 2), "W4": (13, 9)}
INJECTOR = {"I1": (8, 6)}
WELLS = PRODUCERS | INJECTOR  # in the order of the boundaries; the aquifer comes last

DATUM = CREST + 40  # m
INITIAL_PRESSURE = 250.0  # bar at the datum
INITIAL_WATER = 0.3  # above connate, so that every well makes some water from the start
FAULT_OPENNESS = 0.03
STEP_ENDS = np.arange(1, 43) * YEAR / 6


def build_reservoir(multipliers: Mapping[str, float], level: str) -> Reservoir:
    """The field at one level, with each multiplier applied to its base value."""
    rock, fluids = build_rock(multipliers).averaged(LAYERS[level]), _fluids(multipliers)
    faults = (
        Fault(axis=0, after=5, span=(0, 7), openness=FAULT_OPENNESS * multipliers["fault1"]),
        Fault(axis=0, after=10, span=(0, 6), openness=FAULT_OPENNESS * multipliers["fault2"]),
        Fault(axis=1, after=5, span=(11, 16), openness=FAULT_OPENNESS * multipliers["fault3"]),
    )
    grid = build_grid(rock, faults)
    return Reservoir(
        grid=grid,
        fluids=fluids,
        boundaries=_boundaries(rock, fluids, multipliers),
        initial_pressure=INITIAL_PRESSURE + GRAVITY * fluids.oil_density * (grid.depth - DATUM),
        initial_saturation=np.full(grid.depth.shape, INITIAL_WATER),
        datum=DATUM,
    )


def build_rock(multipliers: Mapping[str, float]) -> Rock:
    """The fine rock. Multipliers act before averaging, so both levels see the same rock."""
    base = base_rock()
    _require("poro", base.porosity.max() * multipliers["poro"] < 1, "a porosity of 1 or more")
    by_layer = np.ones(SHAPE[2])
    by_layer[LOWER_ZONE] *= multipliers["k_lower"]
    by_layer[STREAK_LAYERS] *= multipliers["k_streak"]
    return replace(
        base,
        porosity=base.porosity * multipliers["poro"],
        kx=base.kx * by_layer * multipliers["kx"],
        ky=base.ky * by_layer * multipliers["ky"],
        kz=base.kz * multipliers["kz"],
        compressibility=base.compressibility * multipliers["compress"],
    )


def _fluids(multipliers: Mapping[str, float]) -> Fluids:
    fluids = Fluids(
        water_viscosity=0.5,
        oil_viscosity=3.0 * multipliers["oil_viscosity"],
        water_density=1020.0,
        oil_density=830.0 * multipliers["oil_density"],
        connate_water=0.2 * multipliers["swc"],
        residual_oil=0.22 * multipliers["sor"],
        water_end_point=0.4 * multipliers["krw"],
        water_exponent=2.4 * multipliers["corey_water"],
        oil_exponent=2.0 * multipliers["corey_oil"],
    )
    _require("swc", fluids.connate_water <= INITIAL_WATER, "more connate water than the rock holds")
    _require("sor", fluids.residual_oil < 1 - INITIAL_WATER, "no mobile oil")
    _require("krw", fluids.water_end_point <= 1, "a relative permeability above 1")
    _require("corey_water", fluids.water_exponent >= 1, "a Corey exponent below 1")
    _require("corey_oil", fluids.oil_exponent >= 1, "a Corey exponent below 1")
    _require("oil_density", fluids.oil_density <= fluids.water_density, "oil denser than water")
    return fluids


def _boundaries(rock: Rock, fluids: Fluids, multipliers: Mapping[str, float]) -> tuple[Boundary, ...]:
    producers = [
        vertical_well(
            rock,
            column,
            direction=PRODUCES,
            wellhead_pressure=10.0,
            conductance=30.0,
            efficiency=multipliers["productivity"],
        )
        for column in PRODUCERS.values()
    ]
    injector = vertical_well(
        rock,
        INJECTOR["I1"],
        direction=INJECTS,
        wellhead_pressure=150.0,
        conductance=40.0,
        efficiency=multipliers["injectivity"],
    )
    aquifer = western_aquifer(
        rock,
        surface_pressure=INITIAL_PRESSURE - GRAVITY * fluids.water_density * DATUM,
        distance=4000.0,
        strength=multipliers["aquifer"],
    )
    return (*producers, injector, aquifer)


def _require(name: str, is_physical: bool, consequence: str) -> None:
    if not is_physical:
        raise ValueError(f"input {name!r} is not physical: it gives {consequence}")
