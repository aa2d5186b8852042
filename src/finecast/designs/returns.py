"""What more runs at each level would take from the fine emulator's variance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from finecast.arrays import Floats, Ints
from finecast.data.region import Region
from finecast.designs.criteria import AdjustedVariance
from finecast.designs.problem import MAX_RUNS
from finecast.emulation.emulator import Emulator, Processes
from finecast.emulation.network import Network
from finecast.emulation.process import MAX_PROCESS_RUNS
from finecast.fitting.fit import Fit
from finecast.fitting.ladder import most_linked_runs
from finecast.fitting.stacked import Stacked

# So many runs are chosen one by one, from a pool. The curve then goes on as a power.
FOLLOWED_RUNS, POOL = 60, 300
SLOWEST, FASTEST = 0.2, 3.0
MOST_NETWORK_RUNS = 50_000


@dataclass(frozen=True)
class Returns:
    """`left[n]` is one level's part of the variance after `n` more runs, for as many as a fit could use."""

    left: Floats
    weights: dict[str, float]


def returns(fit: Fit, columns: Ints, weights: Floats, region: Region, grid: Floats) -> Iterator[Returns]:
    """From the fine level down. `weights` turn each output's variance at a level into its part of the whole."""
    names, skips = [fit.outputs[j] for j in columns], np.zeros(len(columns), dtype=bool)
    for rung in fit.ladder:
        columns = rung.columns(names)
        criterion = AdjustedVariance(rung, columns, grid)
        own = weights * ~skips
        left = _followed(criterion, own, region, len(rung.fine_runs), _room(rung))
        yield Returns(left, dict(zip(names, own.tolist(), strict=True)))
        linked = np.isin(columns, rung.through_link) | skips
        if rung.linked is None or not linked.any():
            return
        whole = (rung.without_tails().moments(grid, columns)[1] ** 2).mean(axis=0)
        below, columns = rung.linked.evidence.coarse, np.searchsorted(rung.linked.columns, columns[linked])
        lower = below.evaluate(grid).variance[:, columns].mean(axis=0)
        passed_on = np.where(skips[linked], lower, np.maximum(whole - criterion.totals, 0)[linked])
        weights, names = weights[linked] * passed_on / lower, np.array(names, dtype=object)[linked].tolist()
        if isinstance(below, Stacked):
            weights, skips = weights * below.sd_factor[columns] ** 2, below.skips[columns]
    shares = weights * lower
    made, most = len(below.x), MOST_NETWORK_RUNS if isinstance(below, Network) else MAX_PROCESS_RUNS
    rate = np.average(_rates(below, columns), weights=shares + 1e-300)
    yield Returns(shares.sum() * (1 + np.arange(max(most - made, 0) + 1) / made) ** -rate, {})


def _room(fit: Fit) -> int:
    most = most_linked_runs(len(fit.linked.columns)) if fit.linked else MAX_PROCESS_RUNS
    return int(np.clip(most - len(fit.fine_runs), 0, MAX_RUNS))


def _followed(criterion: AdjustedVariance, weights: Floats, region: Region, made: int, room: int) -> Floats:
    pool = region.sample(POOL, np.random.default_rng(1))
    moves, rows = criterion.tableau(pool, range(len(weights))).moves(FOLLOWED_RUNS), list[int]()
    left = [float(weights @ criterion.totals)]
    for _ in range(FOLLOWED_RUNS):
        losses = weights @ moves.losses(rows)
        losses[rows] = np.inf
        rows.append(int(losses.argmin()))
        left.append(float(np.clip(losses[rows[-1]], 1e-300, left[-1] + 1e-300)))
    counts = made + np.arange(1, max(room, FOLLOWED_RUNS) + 2)
    half, last = counts[FOLLOWED_RUNS // 2], counts[FOLLOWED_RUNS]
    rate = np.log(left[FOLLOWED_RUNS // 2] / left[-1]) / np.log(last / half)
    return np.append(left, left[-1] * (counts[FOLLOWED_RUNS + 1 :] / last) ** -rate)[: room + 1]


def _rates(emulator: Emulator, columns: Ints) -> Floats:
    """The power of the runs by which the squared error falls, from the held-out errors of all and of half of them."""
    if isinstance(emulator, Network):
        half: Emulator = Network.learn(emulator.x[::2], emulator.y[::2], emulator.used)
        pairs = [(half.single(j), emulator.single(j)) for j in columns.tolist()]
    else:
        assert isinstance(emulator, Processes)
        each = [emulator.processes[j] for j in columns.tolist()]
        pairs = [(replace(own, x=own.x[::2], y=own.y[::2], checked=None), replace(own, checked=None)) for own in each]
    errors = np.array([[np.mean((own.y - own.held_out()[0]) ** 2) for own in pair] for pair in pairs]) + 1e-300
    return np.log2(errors[:, 0] / errors[:, 1]).clip(SLOWEST, FASTEST)
