"""Emulate a slow simulator from a fast, rough one, in Bayes linear and in full Bayes."""

from importlib import import_module
from typing import Any

# Each name is imported when first used, so that `finecast --help` loads nothing heavy.
_HOMES = {
    "Advice": "designs.budget",
    "Beliefs": "fitting.beliefs",
    "Contrast": "comparing.contrast",
    "DataError": "messages",
    "FinecastWarning": "messages",
    "Fit": "fitting.fit",
    "Match": "inference.match",
    "Partition": "designs.partition",
    "Program": "programs.program",
    "RandomField": "data.fields.random_field",
    "Study": "data.study",
    "advise": "designs.budget",
    "allocate": "inference.monte_carlo",
    "calibrate": "inference.calibration",
    "calibration_model": "inference.calibration",
    "chain": "fitting.chaining",
    "compare": "checks.comparison",
    "contrast": "comparing.contrast",
    "cross_validate": "checks.diagnosis",
    "design": "designs.designer",
    "design_sizes": "designs.scoring",
    "diagnose": "checks.diagnosis",
    "fit": "fitting.fitter",
    "forecast": "inference.forecasting",
    "history_match": "inference.matching",
    "load": "inference.loading",
    "monte_carlo": "inference.monte_carlo",
    "partition": "designs.partition",
    "plot_advice": "plots.designs",
    "plot_comparison": "plots.comparisons",
    "plot_contrast": "plots.comparisons",
    "plot_coverage": "plots.checks",
    "plot_design": "plots.designs",
    "plot_design_sizes": "plots.designs",
    "plot_errors": "plots.checks",
    "plot_field": "plots.fields",
    "plot_forecast": "plots.distributions",
    "plot_graph": "plots.structure",
    "plot_match": "plots.matches",
    "plot_matrix": "plots.structure",
    "plot_modes": "plots.fields",
    "plot_monte_carlo": "plots.distributions",
    "plot_multipliers": "plots.link",
    "plot_pit": "plots.checks",
    "plot_pivoted": "plots.checks",
    "plot_posterior": "plots.distributions",
    "plot_predictions": "plots.predictions",
    "plot_regimes": "plots.regimes",
    "plot_runs": "plots.studies",
    "plot_scores": "plots.predictions",
    "plot_screening": "plots.studies",
    "plot_sensitivity": "plots.distributions",
    "plot_shares": "plots.link",
    "plot_slice": "plots.studies",
    "plot_spectrum": "plots.studies",
    "plot_tuning": "plots.designs",
    "plot_variances": "plots.checks",
    "plot_waves": "plots.matches",
    "polynomial_chaos": "fitting.chaos_fitter",
    "report": "reporting.report",
    "score_design": "designs.scoring",
    "score_modes": "checks.modes",
    "screen": "emulation.screening",
    "sensitivity": "inference.sensitivity",
    "summarise": "reporting.summaries",
    "tune": "designs.tuning",
    "unstack": "data.fields.unstacking",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
