"""Running nutpie until it converges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import nutpie
import xarray as xr

from finecast.fitting.posterior import Sampler, convergence, sampler_faults
from finecast.progress import progress

ATTEMPTS, CAREFUL_ACCEPT, NEAR_R_HAT = 3, 0.95, 1.05


def converged(
    compiled: Any,
    names: list[str],
    sampler: Sampler,
    seeds: Sequence[int],
    label: str,
    longer: int,
    cores: int | None = None,
) -> xr.DataTree:
    """The groups `posterior`, with these variables, and `sample_stats`. There is a seed for each attempt.

    If the chains disagree, the next attempt makes them so many times `longer`. It adds to those that nearly agree.
    """
    thinning, length, accept, runs = 1, 1, sampler.target_accept, []
    for seed in seeds if sampler.persist else seeds[:1]:
        runs.append(_run(compiled, names, sampler, length, label, target_accept=accept, seed=seed, cores=cores))
        found = convergence(result := _joined(runs, thinning))
        if not sampler_faults(found):
            break
        if found["divergences"]:
            length, accept, runs = thinning, 1 - (1 - accept) / 4, []
            continue
        kept, runs = (thinning, runs) if found["r_hat"] < NEAR_R_HAT else (0, [])
        thinning *= longer
        length = thinning - kept
        # A longer run has more chances to diverge.
        accept = max(accept, CAREFUL_ACCEPT) if length > 1 else accept
    return result


def _joined(runs: list[dict[str, xr.Dataset]], thinning: int) -> xr.DataTree:
    """Each chain of one run goes on with that of the next."""
    whole = {name: xr.concat([run[name] for run in runs], "draw", data_vars="all") for name in runs[0]}
    kept = {name: group.thin(draw=thinning) for name, group in whole.items()}
    # Thinning must not hide a divergence.
    diverging = whole["sample_stats"]["diverging"].coarsen(draw=thinning).any()
    kept["sample_stats"]["diverging"] = diverging.dims, diverging.to_numpy()
    draws = np.arange(diverging.sizes["draw"])
    return xr.DataTree.from_dict({name: group.assign_coords(draw=draws) for name, group in kept.items()})


def _run(
    compiled: Any, names: list[str], sampler: Sampler, length: int, label: str, **options: Any
) -> dict[str, xr.Dataset]:
    states: list[Any] = []
    tune = sampler.tune * min(length, 4)

    def note(latest: list[Any]) -> None:
        states[:] = latest

    running = nutpie.sample(
        compiled,
        draws=sampler.draws * length,
        tune=tune,
        chains=sampler.chains,
        # The link's upper layers mix three times as well as under the default, which also uses gradients.
        adaptation="draw_diag",
        save_warmup=False,
        progress_bar=False,
        progress_callback=note,
        blocking=False,
        **options,
    )
    # Progress is reported from this thread, where a notebook shows it.
    with progress(label, sampler.chains * (tune + sampler.draws * length)) as report:
        while True:
            try:
                result = running.wait(timeout=0.1)
                break
            except TimeoutError:
                report(sum(state.finished_draws for state in states))
            except RuntimeError as error:
                raise RuntimeError(f"The sampler failed, so there is no full-Bayes fit. It said: {error}") from error
            except KeyboardInterrupt:
                running.cancel()
                raise
    return {"posterior": result["posterior"].to_dataset()[names], "sample_stats": result["sample_stats"].to_dataset()}
