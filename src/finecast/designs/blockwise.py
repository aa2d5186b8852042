"""The paper's search (section 4.2): Latin hypercubes, chosen for the border and then block by block."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from finecast.arrays import Floats, snap
from finecast.data.sampling import latin_hypercube
from finecast.designs.partition import Partition
from finecast.designs.problem import Problem

# Refinement stops once a round over all the parts gains less than this share of the loss.
LEAST_GAIN = 0.002


@dataclass(frozen=True)
class Part:
    """Inputs that are designed together, and the outputs that they touch, both by number."""

    inputs: list[int]
    outputs: list[int]
    is_border: bool


def blockwise(problem: Problem, split: Partition, n: int, tries: int, rounds: int, rng: np.random.Generator) -> Floats:
    """Try `tries` sub-designs for each part, in each of at most `rounds` of refinement.

    Inactive inputs keep the hypercube that they start with.
    """
    parts, x = list(_parts(split, problem)), problem.region.fill(n, rng)
    if not parts:
        parts = [Part(list(range(x.shape[1])), [], is_border=True)]
    for part in parts:
        if part.is_border and problem.region.is_whole:
            x[:, part.inputs] = snap(latin_hypercube(n, len(part.inputs), rng))
        elif not part.is_border:
            x = _best_swap(problem, x, part, tries, rng)
    loss = problem.losses([x])[0]
    for _ in range(rounds):
        before = loss
        for part in parts:
            trial = _best_swap(problem, x, part, tries, rng)
            # Through the other outputs and the residual, a part can matter a little to outputs that it does not touch.
            if trial is not x and (new := problem.losses([trial])[0]) < loss:
                x, loss = trial, new
        if not loss < (1 - LEAST_GAIN) * before:
            break
    return x


def _parts(split: Partition, problem: Problem) -> Iterator[Part]:
    """The border and then each block, or that block's own border and blocks."""
    inputs, outputs = problem.fit.inputs.varying_names, problem.outputs

    def part(names: list[str], is_border: bool) -> Part:
        return Part([inputs.index(name) for name in names], [outputs.index(y) for y in split.touched(names)], is_border)

    if split.border:
        yield part(split.border, True)
    for block, inner in zip(split.blocks, split.inner, strict=True):
        yield from _parts(inner, problem) if inner else [part(block, False)]


def _best_swap(problem: Problem, x: Floats, part: Part, tries: int, rng: np.random.Generator) -> Floats:
    """The design with one part's columns replaced by the best of some hypercubes, or itself if none is better."""
    engine, trials = qmc.LatinHypercube(len(part.inputs), rng=rng), np.tile(x, (tries, 1, 1))
    trials[:, :, part.inputs] = snap(np.array([2 * engine.random(len(x)) - 1 for _ in range(tries)]))
    refused = ~problem.region.keeps(trials.reshape(-1, x.shape[1])).reshape(tries, len(x), 1)
    designs = [x, *np.where(refused, x, trials)]
    return designs[int(np.argmin(problem.losses(designs, part.outputs)))]
