"""The flux and the two labelled fields, read from a state."""

from typing import TypedDict

import numpy as np
import xarray as xr

from .equations import CONCENTRATION, surface_flux
from .layer import Layer
from .states import centred_stream


class Outputs(TypedDict):
    """What a run returns. Everything is dimensionless."""

    flux: float
    concentration: xr.DataArray
    stream: xr.DataArray


def read_outputs(layer: Layer, state: np.ndarray) -> Outputs:
    """The outputs, with both fields at the cell centres."""

    def labelled(name: str, values: np.ndarray) -> xr.DataArray:
        coords = {"depth": layer.centres(0), "x": layer.centres(1)}
        return xr.DataArray(values, coords=coords, dims=("depth", "x"), name=name, attrs={"units": "1"})

    return {
        "flux": surface_flux(layer, state),
        "concentration": labelled("concentration", state[..., CONCENTRATION].copy()),
        "stream": labelled("stream", centred_stream(state)),
    }
