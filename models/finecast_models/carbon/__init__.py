"""Dissolved CO2 sinking through a porous layer, simulated on the grid of its permeability field."""

import numpy as np
from numpy.typing import ArrayLike

from .inputs import checked_number, checked_permeability
from .layer import EXTENT, Layer
from .outputs import Outputs, read_outputs
from .solver import FlowError, steady_state

__all__ = ["DAMKOHLER", "EXTENT", "RAYLEIGH", "simulate"]

RAYLEIGH = 100.0
DAMKOHLER = 0.03


def simulate(permeability: ArrayLike, *, rayleigh: float = RAYLEIGH, damkohler: float = DAMKOHLER) -> Outputs:
    """Find the steady flow. Deterministic, and safe to call from several threads.

    Parameters
    ----------
    permeability
        K, not its log, at the cell centres of a layer of size `EXTENT`. Axis 0 is depth from the top and axis 1
        runs across. The shape is the grid, with 8 to 200 cells a side.
    rayleigh
        Buoyancy against diffusion, over unit length where K is 1.
    damkohler
        Reaction against buoyancy.

    Returns
    -------
    dict
        "flux", the CO2 that enters through the top, and the fields "concentration" and "stream" at the cell
        centres, with dims ("depth", "x").

    Raises
    ------
    ValueError
        If an argument is not physical, the grid is too small or large, or the flow never becomes steady.
    """
    layer = Layer(
        checked_permeability(permeability), checked_number("rayleigh", rayleigh), checked_number("damkohler", damkohler)
    )
    try:
        # The solver rejects any step that overflows.
        with np.errstate(all="ignore"):
            state = steady_state(layer)
    except FlowError as error:
        raise ValueError(
            f"no steady state for permeability from {layer.permeability.min():.3g} to {layer.permeability.max():.3g} "
            f"with rayleigh={rayleigh:g} and damkohler={damkohler:g}: {error}; a lower rayleigh calms it"
        ) from error
    return read_outputs(layer, state)
