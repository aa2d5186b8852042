"""One netCDF file for a fit or a match: a JSON manifest of type names and plain values, and the arrays it points to."""

import dataclasses
import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from finecast.data.expressions import Expressions
from finecast.data.inputs import Inputs
from finecast.data.netcdf_files import read_netcdf, write_netcdf
from finecast.data.outputs import OutputMap
from finecast.data.result_kinds import expects_checksum
from finecast.data.runs import Runs
from finecast.data.versions import DataVersion
from finecast.emulation.directions import Directions
from finecast.emulation.emulator import Processes
from finecast.emulation.expansions import Expansion
from finecast.emulation.kernels import Compound, Kernel
from finecast.emulation.layers import Layers
from finecast.emulation.network import Network
from finecast.emulation.process import Process
from finecast.emulation.regimes.boundary import Boundary
from finecast.emulation.tails import Tail
from finecast.emulation.trends import CoefficientPrior, Terms, Trend
from finecast.emulation.warps import Warp
from finecast.fitting.chaos import Chaos
from finecast.fitting.derived import Derived
from finecast.fitting.link.emulator import Linked
from finecast.fitting.link.evidence import Evidence
from finecast.fitting.link.features import OutputLink
from finecast.fitting.link.prior import VariancePrior
from finecast.fitting.one_level import OneLevel
from finecast.fitting.reduced import Block, Reduced
from finecast.fitting.regimes.split import Split, Witness
from finecast.fitting.stacked import Stacked
from finecast.messages import DataError

# The names and fields of these types are the format. Changing one needs a new version and a migration.
FORMAT_VERSION = 6
TYPES = (
    *(Inputs, OutputMap, Runs, DataVersion),
    *(Processes, Process, Network, Layers, Kernel, Terms, CoefficientPrior, Trend, Tail),
    *(Compound, Expressions, Directions, Split, Witness, Boundary, Warp),
    *(OneLevel, Linked, Evidence, OutputLink, VariancePrior, Reduced, Block, Chaos, Expansion, Stacked),
)


class _Writer:
    """Joins the arrays of each field end to end, since a file of thousands of variables is slow."""

    def __init__(self) -> None:
        self.arrays: dict[str, list[np.ndarray]] = {}
        self.lengths: dict[str, int] = {}
        self.written: dict[int, dict[str, Any]] = {}
        self.groups: dict[str, xr.Dataset] = {}

    def describe(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in self.written:
                start = self.lengths.get(name, 0)
                self.arrays.setdefault(name, []).append(value.ravel())
                self.lengths[name] = start + value.size
                self.written[id(value)] = {"array": name, "start": start, "shape": value.shape}
            return self.written[id(value)]
        if isinstance(value, Derived):
            raise DataError("A file cannot hold your functions. Save the fit that was chained, and chain it again.")
        if isinstance(value, xr.DataTree):
            # Each regime has a posterior of its own.
            suffix = f"_{len(self.groups)}" * bool(self.groups)
            self.groups |= {group + suffix: node.to_dataset().drop_encoding() for group, node in value.children.items()}
            return {"groups": list(value.children), "suffix": suffix}
        if dataclasses.is_dataclass(value):
            kind = type(value).__name__
            fields = [field.name for field in dataclasses.fields(value)]
            return {
                "type": kind,
                "fields": {f: self.describe(getattr(value, f), f"{kind}.{f}") for f in fields},
            }
        if isinstance(value, tuple):
            return [self.describe(item, name) for item in value]
        if isinstance(value, Mapping):
            return {"mapping": dict(value)}
        return value.item() if isinstance(value, np.generic) else value


def save(value: object, path: str | os.PathLike[str]) -> None:
    path, writer = Path(path), _Writer()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {path.parent}.")
    manifest = json.dumps(writer.describe(value, ""))
    arrays = {name: (f"{name}.position", np.concatenate(parts)) for name, parts in writer.arrays.items()}
    about = {"finecast_format": FORMAT_VERSION, "finecast_version": version("finecast"), "manifest": manifest}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=about), "arrays": xr.Dataset(arrays), **writer.groups})
    write_netcdf(path, tree)


def _is_newer(attributes: Mapping) -> bool:
    return bool(attributes.get("finecast_format", 0) > FORMAT_VERSION)


def load(path: str | os.PathLike[str], *also: type) -> Any:
    """Only the listed types are ever built, so a file cannot run code."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: there is no such file.")
    tree = read_netcdf(Path(path), lambda attributes: expects_checksum(attributes) and not _is_newer(attributes))
    if "finecast_format" not in tree.attrs:
        raise DataError(
            f"{path}: this is not a file that finecast saved as a fit or a match, or it is corrupt. "
            "A posterior opens with xarray.load_datatree."
        )
    if _is_newer(tree.attrs):
        raise DataError(f"{path}: finecast {tree.attrs['finecast_version']} saved this in a newer format. Upgrade.")
    types = {each.__name__: each for each in (*also, *TYPES)}

    def build(entry: Any) -> Any:
        match entry:
            case {"array": name, "start": start, "shape": shape}:
                return arrays[name][start : start + int(np.prod(shape))].reshape(shape)
            case {"groups": groups}:
                return xr.DataTree.from_dict(
                    {name: tree[name + entry.get("suffix", "")].to_dataset() for name in groups}
                )
            case {"type": name, "fields": fields}:
                return types[name](**{field: build(item) for field, item in fields.items()})
            case {"mapping": mapping}:
                return mapping
            case list():
                return tuple(map(build, entry))
        return entry

    try:
        arrays = {name: variable.to_numpy() for name, variable in tree["arrays"].data_vars.items()}
        return build(json.loads(tree.attrs["manifest"]))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path}: the file is corrupt ({error!r}).") from error
