"""`fc.polynomial_chaos`: another kind of fit, to set beside those of `fc.fit`."""

from collections.abc import Iterable, Mapping

from finecast.arrays import single_threaded_blas
from finecast.data.study import Study
from finecast.data.versions import DataVersion
from finecast.fitting.chaos import Chaos
from finecast.fitting.data_checks import check_runs
from finecast.fitting.fit import Fit, Settings
from finecast.fitting.preparation import prepare
from finecast.fitting.reduction import fit_with_fields
from finecast.messages import DataError, as_names, listed, say


def polynomial_chaos(
    study: Study,
    outputs: str | Iterable[str] | None = None,
    *,
    levels: Iterable[str] | None = None,
    allow_outliers: bool = False,
) -> Fit:
    """Sparse polynomial chaos: of the fine runs, or of the coarse ones and of the difference between the levels.

    Its terms are chosen stepwise, and its intervals come from choosing them again without each tenth of the runs.
    `fit.expansion()` gives the moments and Sobol indices of its coefficients. It takes one or two `levels`.
    `allow_outliers` is as for `fit`.

    Examples
    --------
    >>> fc.polynomial_chaos(study, "pressure").expansion()["mean"].round().item()
    202.0
    """
    if not isinstance(study, Study):
        raise TypeError(f"polynomial_chaos needs a Study, not a {type(study).__name__}.")
    study = study if levels is None else study.with_levels(levels)
    if len(study.levels) > 2:
        raise DataError(f"Polynomial chaos takes one level or two. Choose among {listed(study.levels)} with levels=.")
    names = None if outputs is None else as_names(outputs)
    for note in check_runs(study, names, allow_outliers):
        say(note)
    with single_threaded_blas():
        return fit_with_fields(study, names, _expand).with_data_version(DataVersion.from_study(study))


def _expand(study: Study, outputs: list[str] | None, _: Mapping[str, int]) -> Fit:
    data, settings = (
        prepare(study, outputs),
        Settings("polynomial_chaos", "none", "learnt", "student", True, study.seed, study.levels),
    )
    chaos = Chaos.learn(study.inputs, data, settings.tails) if (data.linked | data.alone).any() else None
    for note in data.notes:
        say(note)
    return Fit(study.inputs, data.outputs, data.fine_runs, settings, tuple(data.notes), chaos=chaos)
