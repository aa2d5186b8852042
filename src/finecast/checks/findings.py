"""What a reader should take from a fit and its diagnosis, in sentences."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from finecast.arrays import evenly
from finecast.checks.comparison import by_output, shared_outputs
from finecast.checks.symptoms import LEAST_RUNS
from finecast.checks.verdicts import ADVICE, FAILING
from finecast.data.fields.cells import variable_of
from finecast.emulation.learning import FEW_RUNS, Form, relearnt
from finecast.emulation.screening import EXPLAINED, principal_variables
from finecast.fitting.fit import Fit
from finecast.fitting.posterior import convergence
from finecast.messages import counted, percent

DOUBTED = (*FAILING, "unexplained", "weak")
MOST_CAUTIONS, MOST_PARETO_K, GAIN_OUTPUTS, MOST_NAMED = 3, 0.7, 4, 5


def conclusions(diagnosis: xr.Dataset) -> list[str]:
    scores, about = by_output(diagnosis), diagnosis.attrs
    if scores["nrmse"].isna().all():
        return [f"There are too few different {about['level']} values to check the predictions against."]
    counts = scores["verdict"].value_counts()
    return [
        f"The {about['kind']} error is {scores['nrmse'].mean():#.2g} of an output's sd on average, and the "
        f"{percent(about['prob'])} intervals hold {scores['coverage'].mean():.1%} of the values, "
        f"over {scores['runs'].max()} runs.",
        "The verdict is " + ", ".join(f"{verdict!r} for {counted(n, 'output')}" for verdict, n in counts.items()) + ".",
    ]


def coarse_gain(fit: Fit) -> str:
    """A sentence on whether the lower levels helped, from a few outputs. Empty if that cannot be told."""
    core = fit.core
    if core.linked is None:
        return ""
    y = core.output_map.encode(core.fine_runs.values)
    columns = core.through_link[np.isfinite(y[:, core.through_link]).sum(axis=0) >= LEAST_RUNS]
    columns = np.array([j for j in np.setdiff1d(columns, core.jumping) if np.nanstd(y[:, j]) > 0], dtype=np.int64)
    if not len(columns := columns[evenly(len(columns), GAIN_OUTPUTS)]) or len(y) > FEW_RUNS:
        return ""
    x, y = core.run_points[0], y[:, columns]
    linked = np.array([own.standard_moments()[0] for _, _, own in core.held_out(columns)]).T
    alone = relearnt(x, y, [Form(np.arange(x.shape[1]))] * len(columns))[0]
    errors = [(np.sqrt(np.nanmean((own - y) ** 2, axis=0)) / np.nanstd(y, axis=0)).mean() for own in (alone, linked)]
    among = (
        f" For {len(columns)} of the outputs{' and patterns' * bool(fit.reduced)}, the"
        if len(columns) < len(core.outputs)
        else " The"
    )
    return (
        f"{among} {fit.levels[-1]} runs alone give a leave-one-out error of {errors[0]:#.2g} sd, "
        f"and with the {' and '.join(fit.levels[:-1])} runs it is {errors[1]:#.2g}."
    ).strip()


def cautions(diagnosis: xr.Dataset) -> list[str]:
    """For each doubtful verdict, the outputs and the advice. Where that differs among many, the worst ones'."""
    scores, found = worst_first(diagnosis), []
    for verdict in DOUBTED:
        groups = list(scores[scores["verdict"] == verdict].groupby("advice", sort=False))
        found += [f"{verdict.capitalize()}: {_named(own.index)}. {advice}" for advice, own in groups[:MOST_CAUTIONS]]
        if rest := [name for _, own in groups[MOST_CAUTIONS:] for name in own.index]:
            found.append(f"{verdict.capitalize()} too: {_named(rest)}. The diagnosis has advice on each.")
    if "pareto_k" in scores and len(swayed := scores.index[scores["pareto_k"] > MOST_PARETO_K]):
        found.append(
            f"Single runs sway the variances of {_named(swayed)} (Pareto k above {MOST_PARETO_K}), so their "
            "leave-one-out scores may be kind. fc.cross_validate fits again without each run."
        )
    return found


def _named(outputs: Iterable[str]) -> str:
    """A field's cells are counted."""
    counts = Counter((variable_of(name) or name, bool(variable_of(name))) for name in outputs)
    each = [f"{counted(count, 'cell')} of {name!r}" if cells else repr(name) for (name, cells), count in counts.items()]
    return ", ".join(each[:MOST_NAMED]) + f" and {len(each) - MOST_NAMED} more" * (len(each) > MOST_NAMED)


def notes(fits: Mapping[str, Fit]) -> list[str]:
    found = [f"{name}: {note}" for name, fit in fits.items() for note in fit.sampler_notes]
    for note in dict.fromkeys(note for fit in fits.values() for note in fit.notes):
        owners = [name for name, fit in fits.items() if note in fit.notes]
        found.append(note if len(owners) == len(fits) else f"{', '.join(owners)}: {note}")
    return found


def sampling(fit: Fit) -> str:
    """How a full-Bayes fit's sampling went; empty if nothing was sampled."""
    fit = fit.core
    sampled = fit.alone.sampled if fit.alone and not fit.linked else fit.sampled
    if sampled is None or np.isnan((found := convergence(sampled))["r_hat"]):
        return ""
    sizes = sampled["posterior"].sizes
    return (
        f"{sizes['chain']} chains of {sizes['draw']} draws, {found['divergences']:.0f} divergences, "
        f"R-hat at most {found['r_hat']:.3f}, at least {found['ess']:.0f} effective draws"
    )


def worst_first(diagnosis: xr.Dataset) -> pd.DataFrame:
    """The scores, by verdict and then by error. Constants come last."""
    scores = by_output(diagnosis)
    rank = scores["verdict"].map({verdict: i or len(ADVICE) for i, verdict in enumerate(ADVICE)})
    return scores.iloc[np.lexsort([-scores["nrmse"].fillna(0), rank])]


def outputs_to_show(fits: Mapping[str, Fit], diagnosis: xr.Dataset, worst: int, most: int) -> list[str]:
    """The `worst` outputs, and then the principal ones, up to `most` in all. A field is shown whole, and not here."""
    fit, scores = next(iter(fits.values())).core, worst_first(diagnosis)
    scalars = set(shared_outputs(fits)).intersection(*(each.core.outputs for each in fits.values()))
    ranked = [name for name in scores.index[scores["verdict"] != "constant"] if name in scalars]
    principal = []
    if fit.linked and len(ranked) > most:
        chosen = principal_variables(np.nan_to_num(fit.linked.evidence.coarse.typical[1]), 1 - EXPLAINED)[0]
        principal = [name for j in fit.linked.columns[chosen] if (name := fit.outputs[j]) in ranked]
    return list(dict.fromkeys([*ranked[:worst], *principal, *ranked]))[:most]
