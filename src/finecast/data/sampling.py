"""Space-filling points on [-1, 1]."""

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from finecast.arrays import Floats

MAXIMIN_TRIES = 100
MAXIMIN_WORK = 2e7


def latin_hypercube(n: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """The best spread of several hypercubes. Large ones are all alike, so fewer are tried."""
    engine = qmc.LatinHypercube(dimensions, rng=rng)
    tries = min(MAXIMIN_TRIES, int(MAXIMIN_WORK / (n * n * dimensions)))
    if n == 1 or tries < 2:
        return 2 * engine.random(n) - 1
    return 2 * max((engine.random(n) for _ in range(tries)), key=lambda points: pdist(points).min()) - 1


def sobol(n: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """The first `n` points of a scrambled Sobol sequence."""
    return 2 * qmc.Sobol(dimensions, rng=rng).random_base2(int(n - 1).bit_length())[:n] - 1


SAMPLERS = {"lhs": latin_hypercube, "sobol": sobol}
