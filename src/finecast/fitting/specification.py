"""Turning a named link and stated beliefs into the forms and priors of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from finecast.arrays import RESOLUTION, Floats, Ints
from finecast.emulation.learning import Form
from finecast.emulation.trends import CoefficientPrior, Terms, Trend
from finecast.fitting.beliefs import Beliefs
from finecast.fitting.link.components import COMPONENTS, LINKS, Multipliers
from finecast.fitting.link.conditioning import matrix_root
from finecast.fitting.link.features import COARSE_RESIDUAL, OFFSET, OutputLink
from finecast.fitting.link.prior import OWN_SD, VariancePrior
from finecast.messages import DataError, as_names, listed, require_known

INTERCEPT = "intercept"
LIMIT_NUGGET = 0.05
UNREPEATED_SD = 1.5


class Variance(NamedTuple):
    """The prior of one `θ`."""

    median: float
    own_sd: float = OWN_SD
    pooled: bool = True

    @classmethod
    def stated(cls, mean: float, relative_sd: float) -> Variance:
        return cls(mean / np.sqrt(1 + relative_sd**2), np.sqrt(np.log1p(relative_sd**2)) * (mean > 0), False)


def emulator_form(beliefs: Beliefs, inputs: Sequence[str], form: Form, centre: float, scale: float) -> Form:
    """With what the beliefs fix of one output's emulator, whose values are standardised by `centre` and `scale`."""
    usable = form.inputs
    if beliefs.active is not None:
        require_known("usable input", as_names(beliefs.active), [inputs[i] for i in usable])
        usable = np.array(sorted(inputs.index(name) for name in as_names(beliefs.active)), dtype=np.int64)
    if beliefs.terms is None and not beliefs.beta_mean:
        return replace(form, inputs=usable)
    means, variances = beliefs.beta_mean or {}, beliefs.beta_variance or {}
    labels = list(means) if beliefs.terms is None else as_names(beliefs.terms)
    terms = Terms.parse((label for label in labels if label != INTERCEPT), inputs)
    for i in np.setdiff1d(terms.active, usable).tolist():
        raise DataError(f"A stated term uses {inputs[i]!r}, which is not among the active inputs.")
    prior, known = CoefficientPrior.flat(terms), [INTERCEPT, *terms.labels(inputs)]
    for label, mean in means.items():
        i = _position(label, known, inputs)
        prior.mean[i] = (mean - centre * (i == 0)) / scale
        prior.precision[i] = 1 / max(variances[label] / scale**2, RESOLUTION**2)
    return replace(form, inputs=usable, terms=terms, prior=prior)


def multiplier_labels(trend: Trend, inputs: Sequence[str]) -> list[str]:
    return [OFFSET, *trend.terms.labels(inputs), COARSE_RESIDUAL]


def _spelt(label: str, inputs: Sequence[str]) -> str:
    return label if label in (OFFSET, COARSE_RESIDUAL, INTERCEPT) else Terms.parse([label], inputs).labels(inputs)[0]


def _position(label: str, labels: list[str], inputs: Sequence[str]) -> int:
    if _spelt(label, inputs) not in labels:
        raise DataError(f"{label!r} is not among the terms, which are {listed(labels, 40)}. State them with terms=.")
    return labels.index(_spelt(label, inputs))


def multiplier_moments(beliefs: Beliefs, trend: Trend, inputs: Sequence[str]) -> tuple[Floats, Floats]:
    """The stated `E[ρ - 1]`, and a root of the stated `Var ρ` (zero if there is none)."""
    labels = multiplier_labels(trend, inputs)
    mean, covariance = np.zeros(len(labels)), np.zeros((len(labels), len(labels)))
    if isinstance(beliefs.rho_mean, Mapping):
        for label, value in beliefs.rho_mean.items():
            mean[_position(label, labels, inputs)] = value - (label != OFFSET)
    elif beliefs.rho_mean is not None:
        mean[1:] = beliefs.rho_mean - 1
    stated = beliefs.rho_variance
    if isinstance(stated, Mapping):
        stated = pd.DataFrame(np.diag(list(stated.values())), list(stated), list(stated))
    if isinstance(stated, pd.DataFrame):
        rows, columns = ([_position(label, labels, inputs) for label in axis] for axis in stated.axes)
        if not sorted(rows) == sorted(columns) == list(range(len(labels))):
            raise DataError(f"rho_variance must cover each of {listed(labels, 40)} once.")
        covariance[np.ix_(rows, columns)] = stated.to_numpy()
        values = np.linalg.eigvalsh(covariance)
        if not np.allclose(covariance, covariance.T) or values[0] < -1e-9 * values[-1]:
            raise DataError("rho_variance is not a covariance matrix: it must be symmetric and semidefinite.")
    elif stated is not None:
        covariance = stated * np.eye(len(labels))
    return mean, matrix_root(covariance)


def leaves_offset_free(beliefs: Beliefs, link: str) -> bool:
    states_offset = isinstance(beliefs.rho_mean, Mapping) and OFFSET in beliefs.rho_mean
    if beliefs.tuned is not None:
        return (link == "auto" or bool(np.any(beliefs.tuned.get("centred", False)))) and not states_offset
    return link == "auto" and beliefs.v is None and beliefs.rho_variance is None and not states_offset


def output_variances(
    beliefs: Beliefs, name: str, link: OutputLink, scale: float, has_limit: bool, coarse_noise: float
) -> dict[str, Variance]:
    """One output's components under the link `name`. A stated part replaces the link's own."""
    variances = {component: Variance(median) for component, median in LINKS[name].items()}
    multipliers = {k: v for k, v in variances.items() if isinstance(COMPONENTS[k], Multipliers)}
    residuals = {k: v for k, v in variances.items() if k not in multipliers}
    if beliefs.rho_variance is not None:
        multipliers = {"stated": Variance.stated(1, 0)}
    elif beliefs.v is not None:
        c = beliefs.c
        if beliefs.tuned is not None and c is not None:
            # A link that fixes c takes the tuned v alone, and the trend may have gained terms since the tuning.
            c = max(c, -beliefs.v / link.multipliers) if name in ("auto", "terms") else None
        multipliers = _stated_multipliers(beliefs.v, c, beliefs.v_sd or 0, name, link.multipliers)
    if beliefs.u is not None:
        u = link.trend.residual_variance if isinstance(beliefs.u, str) else beliefs.u / scale**2
        stated = Variance.stated(u, (beliefs.u_sd or 0) / scale**2 / u if u else 0)
        residuals = (residuals if name == "varying" else {}) | {"residual": stated}
    if has_limit and name == "auto" and beliefs.u is None:
        # The levels leave the limit at different places. Smooth outputs, and runs at the limit, say nothing of that.
        residuals["nugget"] = Variance(LIMIT_NUGGET, pooled=False)
    if link.noise:
        residuals |= {"detail": residuals["nugget"]} if "nugget" in residuals else {}
        residuals["nugget"] = Variance(link.noise, pooled=False)
    elif link.noisy_coarse:
        # No fine run has been repeated, but the fine level is likely to be noisy too.
        residuals["nugget"] = Variance(coarse_noise, UNREPEATED_SD, pooled=False)
    return multipliers | residuals


def _stated_multipliers(v: float, c: float | None, v_sd: float, name: str, count: int) -> dict[str, Variance]:
    implied = {"independent": 0, "single": v, "varying": v}.get(name)
    if implied is not None:
        if c is not None and not np.isclose(c, implied):
            raise DataError(f"The link {name!r} means c = {implied:g}, but c is stated as {c:g}. Use link='terms'.")
        stated = Variance.stated(v, v_sd / v if v else 0)
        return {"independent": stated} if name == "independent" else {"offset": stated, "common": stated}
    if c is None:
        raise DataError("State c along with v: 0 for independent multipliers, or v for a single one.")
    together, apart = c + (v - c) / count, v - c
    if together < -1e-12 * v:
        raise DataError(
            f"With {count} multipliers, c must be at least -v/{count - 1} = {-v / (count - 1):g}; it is {c:g}."
        )
    relative_sd = v_sd / np.hypot(together, apart * (1 - 1 / count)) if v else 0
    return {
        "together": Variance.stated(max(together, 0), relative_sd),
        "apart": Variance.stated(apart, relative_sd),
    }


def variance_prior(outputs: Sequence[dict[str, Variance]], groups: Ints) -> VariancePrior:
    components = tuple(name for name in COMPONENTS if any(name in variances for variances in outputs))
    absent = Variance.stated(0, 0)
    table = np.array([[variances.get(name, absent) for name in components] for variances in outputs], dtype=float)
    return VariancePrior(components, table[..., 0], table[..., 2] > 0, table[..., 1], groups)
