"""Taking in a sampler's draws: checking them, and thinning them to the mixture that predicts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from finecast.arrays import RESOLUTION, Floats, Ints, evenly
from finecast.data.limits import check_size_limit
from finecast.fitting.labelled import DATA_DIGEST, SAMPLE, Labels
from finecast.fitting.link.emulator import Linked, condition
from finecast.fitting.link.evidence import Evidence
from finecast.messages import DataError, require_count, require_probability, say

MIXTURE_DRAWS = 200
MAX_POSTERIOR_ELEMENTS = 250_000_000
# Below this, the draws differ so widely that it matters which are kept.
FEW_OBSERVATIONS = 48
WIDTH_POINTS = 12
MOST_R_HAT = 1.01
LEAST_EFFECTIVE_DRAWS = 400


@dataclass(frozen=True)
class Sampler:
    """If it is to `persist`, a run that falls short is made again, longer or with smaller steps."""

    draws: int
    tune: int
    chains: int
    target_accept: float
    persist: bool

    @classmethod
    def of(cls, draws: int | None, tune: int | None, chains: int, target_accept: float | None) -> Self:
        """Settings that the user gives are obeyed exactly."""
        chosen = draws is not None or tune is not None or target_accept is not None
        draws, tune = 1000 if draws is None else draws, 500 if tune is None else tune
        target_accept = 0.9 if target_accept is None else target_accept
        for argument, count, most in (("draws", draws, 10**6), ("tune", tune, 10**6), ("chains", chains, 64)):
            require_count(argument, count, most)
        require_probability("target_accept", target_accept)
        return cls(draws, tune, chains, target_accept, persist=not chosen)

    def check_size(self, variable_count: int) -> None:
        description = (
            f"The posterior's size ({self.draws:,} draws × {self.chains} chains × {variable_count:,} variables)"
        )
        size = self.draws * self.chains * variable_count
        check_size_limit(description, size, MAX_POSTERIOR_ELEMENTS, "Reduce draws or chains, or select outputs.")

    def suited_to(self, observations: int) -> Self:
        """A vague posterior is cheap to sample, and its intervals rest on a long tail."""
        return replace(self, draws=3 * self.draws) if self.persist and observations < FEW_OBSERVATIONS else self


def require_same_data(idata: xr.DataTree, labels: Labels) -> None:
    """Raise `DataError` unless `idata` was sampled from the runs of this link, as far as it records them."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise DataError("with_posterior needs the result of pymc.sample: a DataTree with a posterior group.")
    groups = {name: node.data_vars for name, node in idata.children.items()}
    if DATA_DIGEST in groups.get("constant_data", ()):
        is_same = np.array_equal(groups["constant_data"][DATA_DIGEST], labels.data_digest)
    elif "difference" in groups.get("observed_data", ()):
        observed = groups["observed_data"]["difference"].to_numpy()
        tolerance = 1e-6 * labels.outputs.scale[labels.observed[0]]
        is_same = observed.shape == tolerance.shape and bool((np.abs(observed - labels.differences) <= tolerance).all())
    else:
        is_same = True
        say("idata has neither constant_data nor observed_data, so it cannot be checked against this fit's runs.")
    if not is_same:
        raise DataError(
            "idata was sampled from other runs than this fit's: of another study, or of this one before it changed. "
            "Sample this fit's model."
        )


def accept(idata: xr.DataTree, labels: Labels, explicit: bool) -> xr.DataTree:
    """A copy of the groups that a fit keeps, with the link's variables in the link's own order."""
    groups = {name: idata[name].to_dataset() for name in ("posterior", "sample_stats", "prior") if name in idata}
    needed = {"theta": ("output", "component")} | ({"rho": ("output", "term")} if explicit else {})
    for group in groups.keys() - {"sample_stats"}:
        draws = groups[group]
        for name, dims in needed.items():
            if name not in draws or set(draws[name].dims) != {*SAMPLE, *dims}:
                raise DataError(f"The {group} has no {name!r} over {dims}. Sample fit.model, and keep that variable.")
            for dim in dims:
                if set(draws[dim].values.tolist()) != set(labels.coordinates[dim]):
                    raise DataError(f"The {group} is of another model: its {dim} labels are not this fit's.")
                draws = draws.sel({dim: labels.coordinates[dim]})
            draws[name] = draws[name].transpose(*SAMPLE, *dims)
        if not (np.isfinite(draws["theta"]) & (draws["theta"] >= 0)).all():
            raise DataError(f"The {group} has values of theta that are negative or not finite.")
        groups[group] = draws.drop_vars(["r1", "share", *([] if explicit else ["rho"])], errors="ignore")
    return xr.DataTree.from_dict({name: group.drop_attrs().copy(deep=True) for name, group in groups.items()})


def mixture(sampled: xr.DataTree, labels: Labels, explicit: bool, tails: str) -> Linked:
    def flat(name: str) -> Floats:
        draws = sampled["posterior"][name].to_numpy()
        return draws.reshape(-1, *draws.shape[2:])

    theta, multipliers = flat("theta"), labels.multipliers(flat("rho")) if explicit else None
    if not explicit and (theta == theta[0]).all():
        kept = np.arange(1)
    elif len(labels.differences) < FEW_OBSERVATIONS:
        kept = _spread_by_width(labels.linked.evidence, theta, multipliers)
    else:
        kept = evenly(len(theta), MIXTURE_DRAWS)
    theta, multipliers = theta[kept], None if multipliers is None else multipliers[kept]
    return replace(labels.linked, theta=theta, multipliers=multipliers).with_tail(tails)


def _spread_by_width(evidence: Evidence, theta: Floats, multipliers: Floats | None) -> Ints:
    """Draws at even quantiles of their predictive variance, whose long tail a plain thinning would hit or miss."""
    widths = np.zeros(len(theta))
    for conditional in condition(evidence, theta, multipliers):
        d = conditional.difference
        # At a fine run, every draw has the same width: none.
        between = np.flatnonzero(~np.isin(d.reference.place, d.runs.place))
        at = d.reference.take(between[evenly(len(between), WIDTH_POINTS)])
        variance = conditional.predict(at, np.zeros((len(at), len(d.rows)))).variance
        widths += np.log(variance.sum(axis=1) + RESOLUTION**2)
    return np.sort(np.argsort(widths)[evenly(len(theta), MIXTURE_DRAWS) + len(theta) // (2 * MIXTURE_DRAWS)])


def divergences(sampled: xr.DataTree) -> int:
    stats = sampled["sample_stats"].to_dataset() if "sample_stats" in sampled else xr.Dataset()
    return int(stats["diverging"].sum()) if "diverging" in stats else 0


def convergence(sampled: xr.DataTree) -> dict[str, float]:
    """The divergences, the largest R-hat and the least effective number of draws."""
    from arviz_stats.base import array_stats

    arrays = [v.transpose(*SAMPLE, ...).to_numpy() for v in sampled["posterior"].data_vars.values()]
    draws = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
    draws = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    found = {"divergences": float(divergences(sampled))}
    if not draws.size or draws.shape[1] < 4:
        return found | {"r_hat": np.nan, "ess": float(draws.shape[1]) if draws.size else np.nan}
    # A single chain is compared with itself, half against half.
    halves = draws if len(draws) > 1 else np.concatenate(np.split(draws[:, : draws.shape[1] // 2 * 2], 2, axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(halves, chain_axis=0, draw_axis=1), nan=np.inf, posinf=np.inf)
        ess = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    return found | {"r_hat": float(r_hat.max()), "ess": float(np.nan_to_num(ess).min())}


def sampler_faults(found: dict[str, float]) -> tuple[str, ...]:
    """What `convergence` has found wrong, in plain words; nothing if all is well."""
    faults = []
    if found["divergences"]:
        faults.append(f"{found['divergences']:.0f} of its steps diverged (try a higher target_accept)")
    if found["r_hat"] > MOST_R_HAT:
        faults.append(f"its chains disagree, with R-hat up to {found['r_hat']:.3f} (try more tune and draws)")
    if found["ess"] < LEAST_EFFECTIVE_DRAWS:
        faults.append(f"it made as few as {found['ess']:.0f} effective draws (try more draws)")
    if not faults:
        return ()
    return (f"The sampler did not converge: {'; '.join(faults)}. Do not rely on this fit's intervals until it does.",)
