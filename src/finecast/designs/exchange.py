"""The default search: each run in turn gives way to the best point of a pool, and the pool is drawn again."""

from collections.abc import Sequence

import numpy as np

from finecast.arrays import Bools, Floats, Ints, chunks, snap
from finecast.data.sampling import sobol
from finecast.designs.problem import FOR_TUNING, LEAST_SPARE, MAX_TABLEAU, Problem
from finecast.designs.tableau import Moves
from finecast.emulation.families import squared_distances
from finecast.progress import track

POOL, SWEEPS = 400, 2
# The share of the rounds whose pools are wholly new.
FRESH_ROUNDS = 0.4
# A change moves this share of a point's inputs, by about this much of their half ranges.
MOVED, STEP = 0.25, 0.5
# Tuning runs stay this share of an even spacing apart.
LEAST_GAP = 0.3
# An input is idle if it has less than this share of each output's squared gradient.
IDLE_SHARE = 0.002


def exchange(problem: Problem, x: Floats, rounds: int, rng: np.random.Generator) -> Floats:
    """Improve the design `x` with points from all over the region at first, and then with changes to its own."""
    spare = _spare(problem, len(x))
    for done in track(range(rounds), "Designing", rounds):
        fresh = spare if done < FRESH_ROUNDS * rounds else spare // 4
        pool = np.vstack([x, problem.region.sample(fresh, rng), _changed(problem, x, spare - fresh, rng)])
        x = pool[_improve(problem, pool, len(x))]
    return x


def exchange_among(problem: Problem, candidates: Floats, n: int, rounds: int, rng: np.random.Generator) -> Ints:
    """`n` rows of `candidates`. They are offered a pool at a time, in a random order, as far as the rounds go."""
    order, spare = rng.permutation(len(candidates)), _spare(problem, n)
    chosen = order[:n]
    offers = list(chunks(len(order), spare))
    for done in track(range(min(rounds, 3 * len(offers))), "Designing", rounds):
        pool = np.concatenate([chosen, np.setdiff1d(order[offers[done % len(offers)]], chosen)])
        chosen = pool[_improve(problem, candidates[pool], n)]
    return chosen


def best_first(problem: Problem, x: Floats) -> Ints:
    """An order of a design's runs in which each adds the most to those before it."""
    first = len(problem.settled)
    moves = problem.tableau(x).moves(first + len(x))
    return np.array(_greedy(moves, problem.weights, first, len(x))[first:]) - first


def fill_idle(problem: Problem, x: Floats, inactive: list[str], rng: np.random.Generator) -> Floats:
    """Spread the inputs that move no output over a hypercube's strata, in the order that they have."""
    fit, idle = problem.fit, np.isin(problem.fit.inputs.varying_names, inactive)
    if problem.name == "misfit" or not idle.any():
        return x
    emulators, spread = fit.emulators(), sobol(64, x.shape[1], rng)
    for j in problem.columns:
        slopes = (emulators[j][0].expect(spread)[1] ** 2).mean(axis=0)
        idle &= slopes < IDLE_SHARE * slopes.sum()
    strata = (x.argsort(axis=0).argsort(axis=0) + rng.random(x.shape)) / len(x)
    filled = np.where(idle, snap(2 * strata - 1), x)
    return np.where(problem.region.keeps(filled)[:, None], filled, x)


def _spare(problem: Problem, n: int) -> int:
    """How many points a pool has beside the design's own."""
    taken = n + len(problem.settled)
    room = np.sqrt(MAX_TABLEAU / len(problem.columns) + problem.grid_size**2 / 4) - problem.grid_size / 2
    return int(np.clip(room - taken, LEAST_SPARE, max(POOL, 4 * n)))


def _changed(problem: Problem, x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The design's points with a few inputs moved. Steps are reflected at the ends of the ranges."""
    start = x[np.arange(count) % len(x)]
    moved = rng.random(start.shape) < MOVED
    moved[np.arange(count), rng.integers(x.shape[1], size=count)] = True
    steps = STEP * rng.uniform(0.1, 1.5, (count, 1)) * rng.standard_normal(start.shape)
    trial = snap(np.abs((start + moved * steps - 1) % 4 - 2) - 1)
    return trial[problem.region.keeps(trial)]


def _near(problem: Problem, pool: Floats, n: int) -> Bools:
    """Which points are too close to be worth two runs. A tuning criterion can favour such pairs; a prediction won't."""
    x = np.vstack([problem.settled, pool])
    spacing = np.sqrt(12 * pool.var(axis=0).mean()) * (len(problem.settled) + n) ** (-1 / x.shape[1])
    return squared_distances(x, x) < (LEAST_GAP * spacing) ** 2


def _best(moves: Moves, weights: Floats, rows: Sequence[int], near: Bools | None = None) -> int:
    """The best point to add, but not one that is `near` any of the rows, unless they all are."""
    losses = weights @ moves.losses(rows)
    if near is not None and not (crowded := near[list(rows)].any(axis=0)).all():
        losses[crowded] = np.inf
    losses[list(rows)] = np.inf
    return int(np.argmin(losses))


def _greedy(moves: Moves, weights: Floats, first: int, n: int) -> list[int]:
    rows = list(range(first))
    for _ in range(n):
        rows.append(_best(moves, weights, rows))
    return rows


def _improve(problem: Problem, pool: Floats, n: int) -> Ints:
    """The best `n` rows that exchanges find in a pool, starting from its first `n`."""
    first, tableau = len(problem.settled), problem.tableau(pool)
    moves, start = tableau.moves(first + n), list(range(first + n))
    rows, near = start.copy(), _near(problem, pool, n) if problem.name in FOR_TUNING else None
    for _ in range(SWEEPS):
        before = rows.copy()
        for slot in range(first, first + n):
            rows[slot] = _best(moves, problem.weights, rows[:slot] + rows[slot + 1 :], near)
        if rows == before:
            break
    # Updates gather rounding errors, so a direct calculation has the last word.
    return np.array(min(start, rows, key=lambda each: problem.weights @ tableau.loss(each))[first:]) - first
