import numpy as np
import pytest
import xarray as xr

from finecast.fitting.full_bayes import nuts
from finecast.fitting.posterior import Sampler, convergence


def attempts(monkeypatch, *plans):
    """Each plan is how far the first chain strays, and whether the second draw diverges."""
    asked, plans = [], iter(plans)

    def run(compiled, names, sampler, length, label, target_accept, seed, cores):
        (stray, diverges), shape = next(plans), (sampler.chains, sampler.draws * length)
        asked.append((length, target_accept))
        values, diverging = np.random.default_rng(seed).normal(size=shape), np.zeros(shape, bool)
        values[0] += stray
        diverging[0, 1] = diverges
        dims = ("chain", "draw")
        stats = xr.Dataset({"diverging": (dims, diverging), "seed": (dims, np.full(shape, seed))})
        return {"posterior": xr.Dataset({"a": (dims, values)}), "sample_stats": stats}

    monkeypatch.setattr(nuts, "_run", run)
    result = nuts.converged(None, ["a"], Sampler.of(None, None, 4, None), [0, 1, 2], "", 2)
    assert result["posterior"]["a"].shape == (4, 1000)
    return asked, np.bincount(result["sample_stats"]["seed"][0]).tolist(), convergence(result)


def test_chains_that_nearly_agree_are_added_to(monkeypatch):
    asked, shares, found = attempts(monkeypatch, (0.45, False), (0, False))
    assert asked == [(1, 0.9), (1, 0.9)] and shares == [500, 500] and found["r_hat"] < 1.01


def test_a_stuck_chain_is_thrown_away(monkeypatch):
    asked, shares, _ = attempts(monkeypatch, (3, False), (0, False))
    assert asked == [(1, 0.9), (2, 0.95)] and shares == [0, 1000]


def test_thinning_hides_no_divergence_and_smaller_steps_start_afresh(monkeypatch):
    asked, shares, found = attempts(monkeypatch, (0.45, False), (0, True), (0, False))
    assert asked[2] == (2, pytest.approx(0.975)) and shares == [0, 0, 1000] and not found["divergences"]
