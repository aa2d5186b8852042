"""A calibration's prior and likelihood as a PyMC model."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from finecast.arrays import Floats
from finecast.inference.likelihood import Likelihood


class OfScores(Op):
    """A NumPy function of a table of normal scores, applied to one row. It has no gradient."""

    def __init__(self, function: Callable[[Floats], Floats], shape: tuple[int, ...] = ()) -> None:
        self.function, self.shape = function, shape

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(inputs[0])], [pt.tensor(dtype="float64", shape=self.shape)])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = np.asarray(self.function(inputs[0][None])[0])


@numba_funcify.register(OfScores)
def _compile(op: OfScores, node: Apply, **_: Any) -> Callable[..., Any]:
    # PyTensor warns that it has to call back into Python, which the user cannot change.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node)


def build_model(likelihood: Likelihood, start: Floats) -> pm.Model:
    """`start` is a point of the posterior, since the prior's centre may lie outside a match."""
    inputs = likelihood.region.inputs

    def log_likelihood(z: Floats) -> Floats:
        return np.where(likelihood.region.keeps(likelihood.points(z)), likelihood(z), -np.inf)

    with pm.Model(coords={"input": list(inputs.names)}) as model:
        z = pm.Normal("scores", shape=len(start), initval=start)
        decoded = OfScores(lambda rows: inputs.decode(likelihood.points(rows)), (len(inputs.names),))
        pm.Deterministic("inputs", decoded(z), dims="input")
        pm.Deterministic("error_scale", pt.sqrt(OfScores(likelihood.error_scales)(z)))
        if likelihood.size_prior is not None:
            pm.Deterministic("discrepancy_size", OfScores(likelihood.sizes)(z))
        pm.Potential("observations", OfScores(log_likelihood)(z))
    return model
