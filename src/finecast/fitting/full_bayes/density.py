"""The link's likelihood as a PyTensor operation, with its analytic gradient."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from finecast.arrays import digest
from finecast.fitting.link import likelihood
from finecast.fitting.link.likelihood import log_density


class LinkLogDensity(Op):
    """`likelihood.log_density`. Only its first output, the density, can be differentiated."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dvector(), pt.dmatrix(), pt.dmatrix()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for storage, result in zip(output_storage, log_density(*map(np.ascontiguousarray, inputs)), strict=True):
            storage[0] = result

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0][:1], shapes[0], shapes[1]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i < 2] * 3 for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        from pytensor.gradient import DisconnectedType, disconnected_type

        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError(
                "The link's likelihood has a gradient but no second derivatives. For a Hessian, take finite "
                "differences of model.compile_dlogp()."
            )
        weight = cotangents[0][:, None]
        return [weight * outputs[1], weight * outputs[2], *(disconnected_type() for _ in inputs[2:])]


@register_funcify_and_cache_key(LinkLogDensity)
def _compile(op: LinkLogDensity, node: Apply, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba.njit
    def density(theta: Any, data: Any, parts: Any, base: Any, counts: Any) -> Any:
        whole = np.ascontiguousarray
        return log_density(whole(theta), whole(data), whole(parts), whole(base), whole(counts))

    # PyTensor keeps compiled models on disk, and must not outlive the code that they call.
    return density, digest(Path(likelihood.__file__).read_bytes())
