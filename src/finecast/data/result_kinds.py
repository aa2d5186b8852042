"""Identifying the results that a study saves."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from finecast.data.inputs import Inputs
from finecast.messages import DataError, listed

# The fit and match format that introduced checksums.
FIRST_CHECKSUMMED_FORMAT = 6


def identify_result(result: Any, inputs: Inputs) -> str:
    """Return the kind of `result`, after checking that it is one that a study with these `inputs` can save."""
    kind = {"Fit": "fit", "Match": "match"}.get(type(result).__name__)
    if kind:
        if not result.inputs.same_as(inputs):
            raise DataError(f"This {kind} belongs to a study with other inputs or ranges, so it cannot be kept here.")
        return kind
    if isinstance(result, xr.DataTree):
        if "posterior" not in result.children or "inputs" not in result["posterior"].data_vars:
            raise DataError("This DataTree has no posterior['inputs'], so it is not the result of fc.calibrate.")
        if differing_names := sorted(
            set(result.children["posterior"].dataset["input"].values.tolist()) ^ set(inputs.names)
        ):
            raise DataError(f"This posterior's inputs differ from the study's in {listed(differing_names)}.")
        return "posterior"
    if isinstance(result, xr.Dataset):
        if "predictive" not in result or "over" not in result.attrs:
            raise DataError(
                "This Dataset is not the result of fc.forecast, so a study cannot keep it. Use its to_netcdf."
            )
        return "forecast"
    raise TypeError(f"A study keeps a fit, match, posterior or forecast, not a {type(result).__name__}.")


def expects_checksum(attributes: Mapping) -> bool:
    """Whether a saved result with these root attributes was written with a checksum."""
    return attributes.get("finecast_format", 0) >= FIRST_CHECKSUMMED_FORMAT or "data_digest" in attributes
