"""Tables that already have named columns: DataFrames, dicts, Datasets and Parquet."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from finecast.data.fields.cells import flatten
from finecast.data.limits import MAX_BINARY_CELLS, check_table_size
from finecast.data.reading.names import normalize_name
from finecast.data.reading.schema import ParsedTable, TableSchema
from finecast.messages import DataError, format_labels, listed


def read_container(table: object, source: str, schema: TableSchema) -> ParsedTable:
    """Convert a table in memory."""
    if isinstance(table, xr.Dataset):
        return read_dataset(table, source, schema)
    if isinstance(table, Mapping | pd.Series):
        table = _convert_mapping(dict(table), source)
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"{source} must be a path, a DataFrame, a dict of columns or a Dataset over 'run', "
            f"so that its columns have names. It is of type {type(table).__name__}."
        )
    # In memory, only the stricter limit on runs applies to the rows.
    max_rows = schema.max_rows if schema.levels else len(table)
    check_table_size(source, len(table), len(table.columns), max_rows, MAX_BINARY_CELLS)
    return ParsedTable(table)


def _convert_mapping(columns: dict, source: str) -> pd.DataFrame:
    shapes = {}
    for name, values in columns.items():
        try:
            shape = np.shape(values)
        except ValueError:
            raise DataError(f"{source}, column {name!r}: its entries have different lengths.") from None
        if math.prod(shape[1:]) != 1:
            raise DataError(f"{source}, column {name!r}: it has shape {shape}, but must have one value for each row.")
        columns[name] = np.reshape(np.asarray(values), -1) if len(shape) > 1 else values
        shapes[name] = shape[:1]
    lengths = {shape[0]: name for name, shape in shapes.items() if shape}
    if len(lengths) > 1:
        details = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise DataError(f"{source}: its columns must have the same number of rows, but {details}.")
    return pd.DataFrame(columns, index=None if lengths else [0])


def read_dataset(dataset: xr.Dataset, source: str, schema: TableSchema) -> ParsedTable:
    """Convert the variables along the row dimension. A field becomes one column for each cell."""
    dimension = _find_row_dimension(dataset, source, schema)
    variables = {name: variable for name, variable in dataset.variables.items() if dimension in variable.dims}
    row_count = dataset.sizes[dimension]
    column_count = sum(variable.size for variable in variables.values()) // max(row_count, 1)
    check_table_size(source, row_count, column_count, schema.max_rows, MAX_BINARY_CELLS)
    index = dataset.get_index(dimension)
    constants = [name for name, variable in dataset.variables.items() if not variable.ndim]
    constants = [name for name in constants if normalize_name(name) in schema.known_keys]
    plain_names = [name for name, variable in variables.items() if variable.ndim == 1 and name not in dataset.indexes]
    parts = [pd.DataFrame({name: dataset[name].to_numpy()[()] for name in [*plain_names, *constants]}, index)]
    for name in (name for name in dataset.data_vars if name in variables and variables[name].ndim > 1):
        cell_names, values = flatten(str(name), dataset[name], [dimension])
        parts.append(pd.DataFrame(values, index, cell_names))
    unused_names = [name for name in dataset.data_vars if name not in variables and name not in constants]
    ignored = [f"{format_labels('variable', unused_names)} (no dimension {dimension!r})"] if unused_names else []
    units = {str(name).strip(): str(own.attrs["units"]) for name, own in variables.items() if "units" in own.attrs}
    return ParsedTable(pd.concat(parts, axis=1), ignored, units)


def _find_row_dimension(dataset: xr.Dataset, source: str, schema: TableSchema) -> str:
    if "run" in dataset.dims:
        return "run"
    required = [
        variable for name, variable in dataset.variables.items() if normalize_name(name) in schema.required_keys
    ]
    dimensions = {dimension for variable in required for dimension in variable.dims} or set(dataset.dims)
    if len(dimensions) != 1:
        raise DataError(
            f"{source}: its rows must lie along one dimension, but it has {listed(dataset.dims) or 'none'}. "
            "Name that dimension 'run'; for a grid, use dataset.stack(run=...)."
        )
    return str(dimensions.pop())


def read_parquet(path: Path, schema: TableSchema) -> ParsedTable:
    """Read a Parquet file, or a directory of them."""
    import pyarrow
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    if not dataset.files:
        raise DataError(f"{path}: this directory has no Parquet files.")
    # By default, the columns that the first file lacks would be dropped.
    schemas = [dataset.schema, *(fragment.physical_schema for fragment in dataset.get_fragments())]
    union = pyarrow.unify_schemas(schemas, promote_options="permissive")
    dataset = pyarrow.dataset.dataset(path, union, format="parquet", partitioning="hive")
    check_table_size(path, dataset.count_rows(), len(union), schema.max_rows, MAX_BINARY_CELLS)
    return ParsedTable(dataset.to_table().to_pandas())
