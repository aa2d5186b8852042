"""`fc.report`: one HTML file to hand to a colleague."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined

from finecast.arrays import single_threaded_blas
from finecast.checks import findings
from finecast.checks.comparison import Fits, named_fits
from finecast.checks.diagnosis import diagnose
from finecast.comparing.contrast import Contrast
from finecast.data.durable import write_whole
from finecast.data.tables import TableLike
from finecast.designs.partition import Partition
from finecast.inference.match import Match
from finecast.inference.results import Forecasts, Posteriors
from finecast.inference.wave import NO_CUTOFF
from finecast.messages import ArgumentError, listed, percent
from finecast.plots import style
from finecast.plots.comparisons import plot_contrast
from finecast.reporting.emulation import emulation_stage
from finecast.reporting.figures import image
from finecast.reporting.inference import cautions, inference_stages
from finecast.reporting.provenance import provenance
from finecast.reporting.stages import design_stages


def report(
    fit: Fits,
    path: str | os.PathLike[str] = "report.html",
    *,
    compare: Fits | None = None,
    test: TableLike | None = None,
    coarse: TableLike | None = None,
    contrast: Contrast | None = None,
    partition: Partition | None = None,
    designs: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    tuning: xr.Dataset | None = None,
    sizes: pd.DataFrame | None = None,
    match: Match | None = None,
    posterior: Posteriors | None = None,
    forecast: Forecasts | None = None,
    sensitivity: xr.Dataset | None = None,
    title: str = "Emulator report",
) -> Path:
    """Write one HTML file, which needs no network, and return its path.

    Parameters
    ----------
    fit : a Fit, or a dict of them by name
        The first is the report's subject, and the others are set beside it.
    compare : a Fit, or a dict of them by name
        More fits to set beside it.
    test, coarse : tables
        As for `diagnose`. Without `test`, the scores are leave-one-out.
    contrast : the result of `contrast`
        By default the first two fits are contrasted, but for their matches, forecasts and designs.
    partition, tuning, sizes
        The results of `partition`, `tune` and `design_sizes`, each for a section of its own.
    designs : a DataFrame from `design`, or a dict of them by name
    match, posterior, forecast, sensitivity
        The results of `history_match`, `calibrate`, `forecast` and `sensitivity`. Posteriors and forecasts may be
        dicts by name.

    Examples
    --------
    >>> fc.report(fit, "report.html").name
    'report.html'
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError(f"The report is an HTML file, so its name must end in .html, unlike {path.name!r}.")
    if not isinstance(contrast, Contrast | None):
        raise TypeError(f"contrast must be the result of fc.contrast, not a {type(contrast).__name__}.")
    fits = named_fits(fit, *([] if compare is None else [compare]))
    stages = design_stages(partition, designs, tuning, sizes) | inference_stages(
        match, posterior, forecast, sensitivity
    )
    diagnoses = {name: diagnose(each, test, coarse=coarse) for name, each in fits.items()}
    main, diagnosis = next(iter(fits.values())), next(iter(diagnoses.values()))
    if contrast is None and len(fits) > 1 and main.inputs.same_as(list(fits.values())[1].inputs):
        contrast = Contrast.of_emulators(dict(list(fits.items())[:2]), diagnoses)
    concluded = [*findings.conclusions(diagnosis), contrast and contrast.statement, match and match.description]
    warned = [*cautions(match, posterior, forecast), *findings.cautions(diagnosis), *findings.notes(fits)]
    for name, other in list(diagnoses.items())[1:]:
        if len(failing := other["output"].values[other["verdict"].values == "overconfident"]):
            warned.append(f"{name} is overconfident about {listed(failing, 5)}.")
    with single_threaded_blas():
        emulation = emulation_stage(fits, diagnoses)
        concluded.insert(1, findings.coarse_gain(main))
    text = (
        _templates()
        .get_template("report.html.jinja")
        .render(
            title=title,
            main=main,
            conclusions=list(filter(None, concluded)),
            cautions=warned,
            **emulation,
            contrast=contrast,
            contrast_figure=contrast
            and len(contrast.multipliers)
            and image(partial(plot_contrast, contrast), 6, 3.8, True),
            **stages,
            inputs=main.inputs.to_frame().to_dict("records"),
            colours=style.COLOURS,
            provenance=provenance(fits),
        )
    )
    write_whole(path, text.encode())
    return path


def _templates() -> Environment:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.globals["no_cutoff"] = NO_CUTOFF
    templates.filters["percent"] = percent
    templates.filters["number"] = lambda value, spec=".3g": "–" if pd.isna(value) else format(value, spec)
    templates.filters["estimate"] = _estimate
    return templates


def _estimate(values: Sequence[float], spread: float | None = None) -> str:
    """A value and any interval, to three digits of the spread, which is by default the interval's width."""
    spread = values[-1] - values[1] if spread is None else spread

    def text(value: float) -> str:
        known = 0 < spread < math.inf and 0 < abs(value) < math.inf
        digits = max(3 + math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)), 2) if known else 10
        return format(float(f"{value:.{digits}g}"), f".{max(digits, 6)}g")

    middle, *ends = map(text, values)
    return middle + (" ({} to {})".format(*ends) if ends else "")
