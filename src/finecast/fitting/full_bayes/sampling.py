"""Sampling the link's model with nutpie."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import graph_inputs

from finecast.fitting.full_bayes.model import SHARED
from finecast.fitting.full_bayes.nuts import ATTEMPTS, converged
from finecast.fitting.posterior import Sampler
from finecast.progress import progress

PRIOR_DRAWS = 500
SMALL_MODEL = 100
KEPT_MODELS = 4

_COMPILED: dict[str, Any] = {}


def sample(model: pm.Model, structure: str | None, sampler: Sampler, seed: int) -> xr.DataTree:
    """The groups `posterior`, `sample_stats` and `prior`. Models of one `structure` are compiled once."""
    prior_seed, *seeds = np.random.SeedSequence(seed).generate_state(1 + ATTEMPTS).tolist()
    groups = {"prior": _forward(model, 1, PRIOR_DRAWS, prior_seed)}
    if not model.free_RVs or not model.observed_RVs:
        # With nothing to learn, or nothing to learn from, independent draws are exact.
        posterior = _forward(model, sampler.chains, sampler.draws, seeds[0])
        diverging = xr.zeros_like(posterior["chain"] + posterior["draw"], dtype=bool)
        return xr.DataTree.from_dict(
            groups | {"posterior": posterior, "sample_stats": diverging.to_dataset(name="diverging")}
        )
    compiled = _compiled(model, structure)
    # A near-exact link has rival explanations that a chain seldom crosses between. A small one can afford to.
    longer = 6 if compiled.n_dim < SMALL_MODEL else 2
    found = converged(compiled, _names(model), sampler, seeds, "Sampling the link", longer)
    return xr.DataTree.from_dict(groups | {name: group.to_dataset() for name, group in found.children.items()})


def _compiled(model: pm.Model, structure: str | None) -> Any:
    if structure in _COMPILED:
        shared = {str(v.name): v for v in graph_inputs([model.logp()]) if isinstance(v, SharedVariable)}
        return _COMPILED[structure].with_data(
            **{name: v.get_value() for name, v in shared.items() if name.startswith(SHARED)}
        )
    with progress("Compiling the PyMC model", 1, at_once=True):
        compiled = nutpie.compile_pymc_model(model)
    if structure:
        if len(_COMPILED) == KEPT_MODELS:
            del _COMPILED[next(iter(_COMPILED))]
        _COMPILED[structure] = compiled
    return compiled


def _names(model: pm.Model) -> list[str]:
    return [variable.name for variable in (*model.free_RVs, *model.deterministics)]


def _forward(model: pm.Model, chains: int, draws: int, seed: int) -> xr.Dataset:
    with _quiet_pymc():
        # These few draws take less time than compiling them would.
        prior = pm.sample_prior_predictive(
            chains * draws, model, var_names=_names(model), random_seed=seed, compile_kwargs={"mode": "FAST_COMPILE"}
        )["prior"].to_dataset()
    pieces = [prior.isel(chain=0, draw=slice(i * draws, (i + 1) * draws)) for i in range(chains)]
    pieces = [piece.assign_coords(chain=i, draw=np.arange(draws)) for i, piece in enumerate(pieces)]
    return xr.concat(pieces, "chain", data_vars="all")


@contextmanager
def _quiet_pymc() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
