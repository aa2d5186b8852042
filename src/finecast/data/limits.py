"""Resource limits on tables and samples. docs/tables.md lists them."""

from finecast.messages import DataError

MAX_RUNS = 1_000_000
MAX_OUTPUTS = 100_000
MAX_POINT_ROWS = 5_000_000
# A parsed text cell is a Python string of about 70 bytes, and a binary cell has 8.
MAX_TEXT_CELLS = 25_000_000
MAX_BINARY_CELLS = 150_000_000
# After decompression.
MAX_TEXT_BYTES = 1_000_000_000
MAX_SAMPLE_ELEMENTS = 50_000_000


def check_size_limit(description: str, size: int, limit: int, remedy: str) -> None:
    """Raise `DataError` if `size`, which `description` explains, exceeds `limit`."""
    if size > limit:
        raise DataError(f"{description} is {size:,}, which exceeds the limit of {limit:,}. {remedy}")


def check_table_size(source: object, row_count: int, column_count: int, max_rows: int, max_cells: int) -> None:
    """Check a table's dimensions before its cells are parsed or copied."""
    remedy = "Use fewer rows or columns."
    check_size_limit(f"{source}: the row count", row_count, max_rows, remedy)
    description = f"{source}: the cell count ({row_count:,} rows × {column_count:,} columns)"
    check_size_limit(description, row_count * column_count, max_cells, remedy)


def check_sample_size(point_count: int, input_count: int) -> None:
    """Check the size of a sample of the input space before it is allocated."""
    description = f"The sample's element count ({point_count:,} points × {input_count:,} inputs)"
    check_size_limit(description, point_count * input_count, MAX_SAMPLE_ELEMENTS, "Request fewer points.")
