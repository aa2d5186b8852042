"""The checks of a study's runs that precede any estimate."""

from collections.abc import Iterable

from finecast.data.fields.cells import variable_of
from finecast.data.study import Study
from finecast.fitting.gross_errors import reject_gross_errors
from finecast.fitting.level_checks import check_levels
from finecast.messages import ArgumentError, as_names


def check_runs(study: Study, outputs: str | Iterable[str] | None, allow_outliers: bool) -> list[str]:
    """Raise `DataError` for identical levels or for a gross error in `outputs`, and return notes on swapped levels."""
    if not isinstance(study, Study):
        raise TypeError(f"This needs a Study, not a {type(study).__name__}.")
    if not isinstance(allow_outliers, bool):
        raise ArgumentError(f"allow_outliers must be True or False, not {allow_outliers!r}.")
    study.ledger.refresh()
    runs_by_level = {level: study.distinct_runs(level) for level in study.levels}
    notes = check_levels(study, runs_by_level)
    if not allow_outliers:
        selected = study.outputs
        if outputs is not None:
            names = set(as_names(outputs))
            # A cell of a field may be interpolated or reduced from the others.
            variables = {*names, *map(variable_of, names)} - {""}
            selected = {
                name: output
                for name, output in selected.items()
                if name in names or not variables.isdisjoint([variable_of(name), variable_of(output.place)])
            }
        reject_gross_errors(study.inputs, runs_by_level, selected)
    return notes
