"""Finding the outputs of which the coarse simulator says nothing useful."""

import numpy as np
from scipy import stats

from finecast.arrays import RESOLUTION, Floats, Ints, snap
from finecast.emulation.learning import Form, relearnt
from finecast.fitting.link.difference import Difference
from finecast.fitting.link.emulator import Linked

LEAST_RUNS = 5
PLAIN_CORRELATION = 0.01
# The log odds, in favour of the link, that come of every other output's levels agreeing.
SUPPORT_OF_OTHERS = 4


def uninformed_outputs(linked: Linked, usable: Ints) -> Ints:
    """Those whose levels are not plainly correlated, and which the fine runs alone predict about as well."""
    evidence, weights, found = linked.evidence, linked.prior.weights, []
    explained = np.array([_explained(d) for d in evidence.differences])
    for j, through_link in enumerate(linked.held_out()):
        y, runs = snap(evidence.y[:, [j]]), len(evidence.differences[j].rows)
        distinct = len(np.unique(y[np.isfinite(y)]))
        if distinct < LEAST_RUNS or stats.beta.sf(explained[j], 0.5, (runs - 2) / 2) < PLAIN_CORRELATION:
            continue
        alone = relearnt(evidence.x, y, [Form(usable)])[0]
        link_error, alone_error = (
            np.nansum(np.abs(mean - y[:, 0])) + RESOLUTION for mean in (through_link.mean.mean(axis=0), alone[:, 0])
        )
        others = weights * (linked.prior.group != linked.prior.group[j])
        support = SUPPORT_OF_OTHERS * (others @ explained) / (others.sum() + 1)
        # With more runs, a near tie shows the link to be idle, and goes against it.
        lead = runs * np.log(link_error / alone_error) + runs / 3
        if lead > support - (runs - 2) / 2 * np.log1p(-explained[j]):
            found.append(j)
    return linked.columns[found]


def _explained(d: Difference) -> float:
    """The squared correlation of the two levels at the fine runs."""
    if len(d.rows) < 2:
        return 0.0
    pair: Floats = np.array([d.runs.coarse, d.runs.coarse + d.values])
    coarse, fine = pair - pair.mean(axis=1, keepdims=True)
    return float((coarse @ fine) ** 2 / max((coarse @ coarse) * (fine @ fine), 1e-300))
