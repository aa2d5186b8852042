"""Elicited beliefs, as the user states them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from finecast.messages import DataError

type ByTerm = float | Mapping[str, float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Beliefs:
    """What you know before the runs. Whatever is stated is used as stated, and the rest is learnt.

    For an output with a transform, its units here are those of the transformed values.

    Parameters
    ----------
    active : names
        The only inputs of the coarse trend and residual (1). The others' effect goes to the nugget.
    terms : labels
        The coarse trend's terms (2), such as `"kx"`, `"kx^2"` and `"kx:poro"`.
    beta_mean, beta_variance : dict by term
        Moments of those terms' coefficients, and of `"intercept"`, in the output's units.
    rho_mean : number or dict by term
        `E[ρ]`, by default 1. `"r0"` is the coarse residual's multiplier. `"offset"` is the constant
        difference in sds of the coarse output, by default 0; a single number leaves it alone.
    rho_variance : number, dict by term, or DataFrame
        `Var ρ`, as variances or as a covariance matrix, for `"offset"`, every term and `"r0"`.
    v, c : numbers
        Instead, the variance of each multiplier (13) and the covariance of any two (14).
    u : number or "r0"
        `Var r1` (11), in the output's units squared; `"r0"` makes it the coarse residual's variance.
    u_sd, v_sd : numbers
        How uncertain `u` and `v` are. They are then lognormal, and the runs update them.
    priors : dict
        For full Bayes: replacements for the PyMC model's priors, by the name of the variable.
    tuned : the result of `fc.tune`
        For each output that it covers, it replaces `u`, `v` and `c`. The runs go on updating them.
    by_output : dict of Beliefs
        Statements about single outputs, which take precedence.

    Examples
    --------
    >>> fc.fit(study, beliefs=fc.Beliefs(terms=["k", "depth"])).summary()["terms"].tolist()
    [2, 2]
    """

    active: Sequence[str] | None = None
    terms: Sequence[str] | None = None
    beta_mean: Mapping[str, float] | None = None
    beta_variance: Mapping[str, float] | None = None
    rho_mean: ByTerm | None = None
    rho_variance: ByTerm | pd.DataFrame | None = None
    v: float | None = None
    c: float | None = None
    u: float | Literal["r0"] | None = None
    u_sd: float | None = None
    v_sd: float | None = None
    tuned: xr.Dataset | None = None
    priors: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    by_output: Mapping[str, Beliefs] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("beta_mean", "rho_mean", "c", "beta_variance", "v", "u", "u_sd", "v_sd"):
            stated = getattr(self, name)
            if stated is not None and not (name == "u" and isinstance(stated, str) and stated == "r0"):
                _require_numbers(name, stated, signed=name in ("beta_mean", "rho_mean", "c"))
        if self.rho_variance is not None:
            _require_numbers("rho_variance", self.rho_variance, isinstance(self.rho_variance, pd.DataFrame))
        if set(self.beta_mean or ()) != set(self.beta_variance or ()):
            raise DataError("beta_mean and beta_variance must name the same terms. A variance of 0 fixes one.")
        if self.v is not None and self.c is not None and self.c > self.v:
            raise DataError(f"The covariance c ({self.c:g}) cannot exceed the variance v ({self.v:g}).")
        if self.tuned is not None and not (
            isinstance(self.tuned, xr.Dataset) and "output" in self.tuned.indexes and {"u", "v", "c"} <= set(self.tuned)
        ):
            raise DataError(
                "Tuned beliefs must be a Dataset with u, v and c over output, as fc.tune gives. "
                "To keep one output, select it in a list."
            )
        for name, own in self.by_output.items():
            if not isinstance(own, Beliefs) or own.priors or own.by_output:
                raise DataError(f"The beliefs for {name!r} must be an fc.Beliefs(...), without priors or by_output.")

    @classmethod
    def of(cls, beliefs: Beliefs | Mapping[str, Beliefs] | xr.Dataset | None) -> Beliefs:
        if isinstance(beliefs, xr.Dataset):
            return cls(tuned=beliefs)
        if not isinstance(beliefs, Beliefs | Mapping | None):
            raise TypeError(
                "beliefs must be an fc.Beliefs, a dict of them by output, or the Dataset from fc.tune, "
                f"not a {type(beliefs).__name__}. xarray.load_dataset opens a saved one."
            )
        by_output: Any = beliefs or {}
        return beliefs if isinstance(beliefs, Beliefs) else cls(by_output=dict(by_output))

    @classmethod
    def paper(cls) -> Self:
        """The priors of Cumming and Goldstein's example: `v = 1/4`, `c = 1/8` and `u = Var r0`."""
        return cls(v=1 / 4, c=1 / 8, u="r0")

    def about(self, output: str) -> Beliefs:
        """The beliefs about one output, checked to be a whole specification.

        Its `tuned` is that output's row, or None if its variances do not come from tuning.
        """
        own = self.by_output.get(output, Beliefs())
        stated = {f.name: getattr(own, f.name) for f in fields(own) if getattr(own, f.name) is not None}
        # Either way of stating Var ρ replaces the other.
        if own.rho_variance is not None:
            stated = dict.fromkeys(("v", "c", "v_sd")) | stated
        if own.v is not None:
            stated = {"rho_variance": None} | stated
        general = replace(self, tuned=stated.pop("tuned", self.tuned))._tuned_for(output)
        if own.states_variances:
            stated["tuned"] = None
        merged = replace(general, **stated)
        for name, needed in (("c", "v"), ("v_sd", "v"), ("u_sd", "u")):
            if getattr(merged, name) is not None and getattr(merged, needed) is None:
                raise DataError(f"The beliefs about {output!r} state {name}, so they must state {needed} too.")
        if merged.rho_variance is not None and merged.v is not None:
            raise DataError(f"The beliefs about {output!r} state both rho_variance and v. Choose one.")
        return merged

    def _tuned_for(self, output: str) -> Beliefs:
        covered = self.tuned is not None and output in self.tuned.indexes["output"]
        row = self.tuned.sel(output=[output]) if self.tuned is not None and covered else None
        if row is None or row["v"].isnull().item():
            return replace(self, tuned=None)
        u, v, c = (row[name].item() for name in "uvc")
        # A few runs and the paper's simple link leave more doubt than the estimates' own sds show.
        u_sd, v_sd = (max(row[f"{name}_sd"].item() if f"{name}_sd" in row else 0, row[name].item()) for name in "uv")
        return replace(self, u=u, v=v, c=c, u_sd=u_sd, v_sd=v_sd, rho_variance=None, tuned=row)

    def of_trend(self) -> Beliefs:
        """Those that concern the lowest level alone."""
        return Beliefs(active=self.active, terms=self.terms, beta_mean=self.beta_mean, beta_variance=self.beta_variance)

    @property
    def states_variances(self) -> bool:
        return any(value is not None for value in (self.rho_variance, self.v, self.u))


def _require_numbers(name: str, stated: Any, signed: bool) -> None:
    values = np.asarray(list(stated.values()) if isinstance(stated, Mapping) else stated)
    shaped = isinstance(stated, Mapping) if "beta" in name else values.ndim == 0
    if not (shaped or (name.startswith("rho") and isinstance(stated, Mapping | pd.DataFrame))):
        wanted = "a dict by term" if "beta" in name else "a number, or a dict by term" if "rho" in name else "a number"
        raise DataError(f"{name} must be {wanted}, not {stated!r}. For single outputs, use by_output.")
    if values.dtype.kind not in "fiu" or not np.isfinite(values).all() or not (signed or (values >= 0).all()):
        raise DataError(f"{name} must be finite{'' if signed else ' and not negative'}; it is {stated!r}.")
