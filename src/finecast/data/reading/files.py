"""Selecting the parser for a file, and reporting its failures."""

from pathlib import Path

import xarray as xr

from finecast.data.hdf5_probe import require_parsable_files
from finecast.data.reading.containers import read_dataset, read_parquet
from finecast.data.reading.delimited import read_delimited
from finecast.data.reading.schema import ParsedTable, TableSchema
from finecast.messages import DataError

WORKBOOK, PARQUET, NETCDF, GZIP, TEXT = "an xlsx workbook", "Parquet", "netCDF", "gzipped text", "delimited text"
FORMATS = {".xlsx": WORKBOOK, ".xlsm": WORKBOOK, ".parquet": PARQUET, ".pq": PARQUET, ".gz": GZIP}
FORMATS |= dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), NETCDF)
UNSUPPORTED_FORMATS = {
    "Excel 97-2003 (xls)": ".xls",
    "Excel binary (xlsb)": ".xlsb",
    "OpenDocument (ods)": ".ods",
    "Apple Numbers": ".numbers",
    "HDF5": ".h5 .hdf5 .hdf .he5",
    "MATLAB": ".mat",
    "NumPy": ".npy .npz",
    "R data": ".rds .rda .rdata",
    "Python pickle": ".pkl .pickle",
    "Arrow Feather": ".feather .arrow",
    "SQLite": ".sqlite .db",
    "Stata": ".dta",
    "SPSS": ".sav",
    "SAS": ".sas7bdat",
    "PDF": ".pdf",
    "JSON": ".json .jsonl",
    "Zarr": ".zarr",
    "zip": ".zip",
    "tar": ".tar .tgz",
    "bzip2": ".bz2",
    "xz": ".xz",
    "Zstandard": ".zst",
}


def read_file(path: Path, schema: TableSchema) -> ParsedTable:
    """Parse a table file, or a directory of Parquet files."""
    if not path.exists():
        raise DataError(f"{path}: there is no such file.")
    suffix = path.suffix.lower()
    for name, suffixes in UNSUPPORTED_FORMATS.items():
        if suffix in suffixes.split():
            raise DataError(
                f"{path}: the {name} format is not supported. Save the table as CSV, xlsx, Parquet or netCDF, "
                "or load it and pass a DataFrame."
            )
    file_format = PARQUET if path.is_dir() else FORMATS.get(suffix, TEXT)
    if schema.sheet is not None and file_format != WORKBOOK:
        raise DataError(f"{path}: sheet= applies to an xlsx workbook, and this is {file_format}.")
    try:
        return _parse_file(path, file_format, schema)
    except DataError, MemoryError, PermissionError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path}: this is not UTF-8 text. It is binary or in another encoding. Save it as 'CSV UTF-8' or as xlsx."
        ) from error
    except Exception as error:
        # Each library raises many exception types for a corrupt file. The text parser is ours, so its errors are bugs.
        if file_format == TEXT:
            raise
        raise DataError(
            f"{path}: it cannot be read as {file_format}, so it is corrupt or in another format "
            f"({type(error).__name__}: {error})."
        ) from error


def _parse_file(path: Path, file_format: str, schema: TableSchema) -> ParsedTable:
    if file_format == PARQUET:
        return read_parquet(path, schema)
    if file_format == WORKBOOK:
        from finecast.data.reading.workbooks import read_workbook

        return read_workbook(path, schema)
    if file_format == NETCDF:
        require_parsable_files([path])
        with xr.open_dataset(path) as dataset:
            return read_dataset(dataset, str(path), schema)
    return read_delimited(path, schema)
