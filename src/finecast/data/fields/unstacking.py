"""`fc.unstack`: results over `output`, with series and fields back in their own dimensions."""

import numpy as np
import xarray as xr

from finecast.data.fields.cells import by_variable, gridded
from finecast.messages import DataError, require_known

STATISTIC = "statistic"


def unstack(result: xr.Dataset | xr.DataArray, variable: str | None = None) -> xr.Dataset | xr.DataArray:
    """Put each field's cells back on its grid.

    A DataArray, such as `fit.draw` gives, becomes a Dataset with a variable for each field and each scalar output.
    A Dataset, such as `fit.predict` gives, does too, with its own variables along a dimension `statistic`; those
    that are not over `output`, or not numbers, are left out.

    With a `variable`, the result keeps its type and its names, and has that one's dimensions in place of `output`.
    """
    if not isinstance(result, xr.Dataset | xr.DataArray) or "output" not in result.dims:
        raise DataError(
            "unstack needs a result that has the dimension 'output', such as fit.predict or fit.draw gives."
        )
    names = result["output"].values.tolist()
    places = result["place"].values.tolist() if "place" in result.coords else names
    groups = by_variable(places)
    scalars = np.setdiff1d(np.arange(len(names)), np.concatenate([[], *groups.values()]))
    groups = {names[j]: j for j in scalars.tolist()} | groups
    if variable is not None:
        require_known("field or output", [variable], groups)
        groups = {variable: groups[variable]}

    def spread(array: xr.DataArray, name: str) -> xr.DataArray:
        own = array.isel(output=groups[name])
        units = set(np.ravel(own["unit"].values).tolist()) - {""} if "unit" in own.coords else ()
        attrs = {"units": next(iter(units))} if len(units) == 1 else {}
        others = [str(dim) for dim in array.dims if dim != "output"]
        kept = {key: values for key, values in array.coords.items() if "output" not in values.dims}
        if "output" not in own.dims:
            return xr.DataArray(own.values, kept, others, name, attrs)
        values, coordinates = gridded(own.transpose(..., "output").values, [places[j] for j in groups[name]])
        # Two fields may give one dimension's name to different coordinates, which a Dataset cannot hold.
        for dim, along in list(coordinates.items()):
            clashes = dim in array.dims or not np.array_equal(seen.setdefault(dim, along), along)
            coordinates[f"{name}_{dim}" if clashes else dim] = coordinates.pop(dim)
        return xr.DataArray(values, kept | coordinates, [*others, *coordinates], name, attrs)

    seen: dict[str, np.ndarray] = {}
    if isinstance(result, xr.DataArray):
        found = {name: spread(result, name) for name in groups}
        return xr.Dataset(found, attrs=result.attrs) if variable is None else found[variable]
    parts = {key: array for key, array in result.data_vars.items() if "output" in array.dims}
    if variable is not None:
        return xr.Dataset({key: spread(array, variable) for key, array in parts.items()}, attrs=result.attrs)
    numbers = xr.Dataset({key: array for key, array in parts.items() if array.dtype.kind in "fiu"})
    stacked = numbers.to_dataarray(STATISTIC)
    return xr.Dataset({name: spread(stacked, name) for name in groups}, attrs=result.attrs)
