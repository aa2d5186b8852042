"""Reading a table of points."""

from collections.abc import Collection

from finecast.arrays import Floats
from finecast.data.inputs import Inputs
from finecast.data.reading.schema import TableSchema
from finecast.data.run_tables import BOOKKEEPING
from finecast.data.tables import Table, TableLike, read_table


def read_point_table(
    source: TableLike, inputs: Inputs, output_names: Collection[str], role: str = "points"
) -> tuple[Table, Floats]:
    """Return the table and its `(point, input)` values.

    A table of runs serves too. Any column that it could not have is named as ignored.
    """
    schema = TableSchema(role, inputs.varying_names, [*inputs.names, *output_names, *BOOKKEEPING, "level"])
    table = read_table(source, schema)
    values = inputs.values_in(table, output_names)
    table.warn_ignored_columns([name for name in table.columns if name not in schema.known_names], "not an input")
    return table, values
