"""What the report shows of the emulators: their scores, checks, and the worst and principal outputs in full."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from finecast.checks import findings
from finecast.checks.comparison import by_output, shared_outputs, tabulate
from finecast.checks.diagnosis import diagnose
from finecast.checks.verdicts import ADVICE, FAILING
from finecast.fitting.fit import Fit
from finecast.fitting.link.components import MEANINGS
from finecast.plots import checks, style
from finecast.plots.link import plot_multipliers, plot_shares
from finecast.plots.predictions import plot_predictions, plot_scores
from finecast.plots.regimes import plot_regimes
from finecast.progress import track
from finecast.reporting.fields import field_rows
from finecast.reporting.figures import grid_image, image

WORST_OUTPUTS, SHOWN_OUTPUTS = 3, 8
# More fits than this make the plots of single outputs unreadable.
OVERLAID_FITS = 2


def emulation_stage(fits: Mapping[str, Fit], diagnoses: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    """The values that `emulation.html.jinja` and `appendix.html.jinja` need."""
    main, diagnosis = next(iter(fits.values())), next(iter(diagnoses.values()))
    overlaid, scores = list(fits)[:OVERLAID_FITS], findings.worst_first(diagnosis)
    shown = findings.outputs_to_show(fits, diagnosis, WORST_OUTPUTS, SHOWN_OUTPUTS)
    pair = {name: fits[name] for name in overlaid}, {name: diagnoses[name] for name in overlaid}
    details = [
        {"name": output, "scores": scores.loc[output].dropna().to_dict(), **_figures(output, *pair)}
        for output in track(shown, "Drawing the report", len(shown))
    ]
    scalars = list(filter(set(main.core.outputs).__contains__, shared_outputs(fits)))
    common = {name: each.sel(output=scalars) for name, each in diagnoses.items()}
    scored = ("nrmse", "width") if len(scalars) > 1 and diagnosis["nrmse"].sel(output=scalars).notnull().any() else ()
    height = 1.2 + 0.17 * len(scalars) if len(scalars) <= style.MOST_NAMED else 3.5
    curves = (checks.plot_coverage, checks.plot_pit) if diagnosis["pit"].notnull().any() else ()
    share_height = max(2.1 + 0.17 * min(len(main.core.outputs), style.MOST_NAMED), 2.9)
    return {
        "upper": main.levels[-1],
        "lower": main.levels[-2:][0],
        "components": {name: MEANINGS[name] for name in main.core.linked.prior.components} if main.core.linked else {},
        "kind": diagnosis.attrs["kind"],
        "fits": [
            {"name": name, "fit": each, "sampling": findings.sampling(each), "colour": style.series(i)["color"]}
            for i, (name, each) in enumerate(fits.items())
        ],
        "shared": len(shared_outputs(fits)),
        "overlaid": len(overlaid),
        "comparison": tabulate(fits, diagnoses).to_dict("index"),
        "lower_levels": {level: _level(main, level) for level in main.levels[:-1]},
        "score_figures": [image(partial(plot_scores, common, score), 4.8, height) for score in scored],
        "curves": [image(partial(plot, diagnoses, None), 4.8, 3.5) for plot in curves],
        "share_figure": main.core.linked and image(partial(plot_shares, main), 8, share_height),
        "fields": field_rows(main, diagnosis),
        "details": details,
        "outputs": scores.join(main.summary(), how="inner").to_dict("index"),
        "advice": {
            verdict: sentence.format("the run that it names" if verdict in FAILING else "much of it")
            for verdict, sentence in ADVICE.items()
            if verdict in scores["verdict"].to_numpy()
        },
        "failing": FAILING,
    }


def _titled(plot: Callable[[Axes], Axes], title: str) -> str:
    return image(lambda ax: plot(ax).set_title(title, fontsize="medium"), 4.8, 3.2)


def _level(fit: Fit, level: str) -> dict[str, float]:
    scores = by_output(diagnose(fit, level=level))
    return {"runs": scores["runs"].max(), "nrmse": scores["nrmse"].mean(), "coverage": scores["coverage"].mean()}


def _figures(output: str, fits: Mapping[str, Fit], diagnoses: Mapping[str, xr.Dataset]) -> dict[str, Any]:
    main, own = next(iter(fits.values())), next(iter(diagnoses.values())).sel(output=output)
    # The multipliers of one regime would say little of an output that has several.
    checked, jumps = bool(own["runs"] > 0), len(main.regimes(output)) > 1
    linked = not jumps and any(fit.core.linked and "rho" in fit.trend(output) for fit in fits.values())
    wanted = {
        "Predicted against actual values": checked and partial(plot_predictions, diagnoses),
        "Pivoted Cholesky errors": own["pivoted_error"].count() > 1 and partial(checks.plot_pivoted, diagnoses),
        "The multipliers": linked and partial(plot_multipliers, fits),
        "The link's variances": linked
        and "theta" in own
        and own["theta"].notnull().any()
        and partial(checks.plot_variances, diagnoses),
        "The runs in each regime": jumps and partial(plot_regimes, main),
    }
    panels = min(own.sizes["input"], checks.USUAL_INPUTS)
    errors = partial(checks.plot_errors, diagnoses, output, None)
    return {
        "figures": {name: _titled(partial(plot, output), name) for name, plot in wanted.items() if callable(plot)},
        "errors": checked and grid_image(errors, width := 0.8 + 2.2 * panels, 2.1, keep_key=False),
        "errors_width": checked and round(100 * width),
    }
