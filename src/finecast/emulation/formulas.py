"""Covariance functions as users write them: `matern32(a, log(b)) * squared_exponential(c) + linear`."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from finecast.arrays import Ints
from finecast.data.expressions import Expressions, as_text, name_in, parse
from finecast.data.inputs import Inputs
from finecast.emulation.families import FAMILIES
from finecast.emulation.kernels import AnyKernel, Compound, Kernel
from finecast.emulation.parameters import FIRST_NUGGET, untrained
from finecast.messages import ArgumentError, DataError, as_names, listed, require_known

OTHER_NAMES = {"squared_exponential": "gaussian", "exponential": "matern12", "matern": "matern52"}
USUAL = ("squared_exponential", "matern52", "matern32", "rational_quadratic", "neural_network")
MOST_FACTORS, MOST_CANDIDATES = 8, 20


def read_covariances(given: str | Iterable[str], inputs: Inputs, usable: Ints) -> dict[str, AnyKernel]:
    """The untrained candidates, by formula. "auto" has none."""
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise ArgumentError(f"covariance must be a formula such as 'matern32', or a list of them, not {given!r}.")
    texts = as_names(given)
    if not 0 < len(texts) <= MOST_CANDIDATES:
        raise ArgumentError(f"covariance must list 1 to {MOST_CANDIDATES} formulas, not {len(texts)}.")
    if texts == ["auto"]:
        return {}
    return {text: _kernel(text, inputs, usable) for text in (USUAL if texts == ["cross_validation"] else texts)}


def _kernel(text: str, inputs: Inputs, usable: Ints) -> AnyKernel:
    factors: list[Kernel] = []

    def products(node: ast.expr) -> list[tuple[int, ...]]:
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return products(left) + products(right)
            case ast.BinOp(left, ast.Mult(), right):
                firsts, seconds = products(left), products(right)
                return [first + second for first in firsts for second in seconds]
            case ast.Name(family):
                factors.append(_factor(family, [], inputs, usable))
            case ast.Call(ast.Name(family), features, []):
                factors.append(_factor(family, features, inputs, usable))
            case _:
                raise DataError(
                    f"{as_text(node)!r} is not a covariance function. Add and multiply families, as in "
                    "'matern32(a, log(b)) * squared_exponential(c) + linear'. Their sizes and shapes are learnt."
                )
        if len(factors) > MOST_FACTORS:
            raise DataError(f"A covariance may have {MOST_FACTORS} parts, and {text!r} has more.")
        return [(len(factors) - 1,)]

    found = tuple(products(parse(text)))
    if len(factors) == 1:
        return factors[0]
    return Compound(tuple(factors), found, np.full(len(found), 1 / len(found)), FIRST_NUGGET)


def _factor(family: str, features: list[ast.expr], inputs: Inputs, usable: Ints) -> Kernel:
    if family not in (*OTHER_NAMES, *FAMILIES):
        raise DataError(
            f"There is no covariance function {family!r}. They are {listed(dict.fromkeys([*USUAL, *FAMILIES]), 20)}; "
            "'auto' and 'cross_validation' stand alone."
        )
    family, names = OTHER_NAMES.get(family, family), inputs.varying_names
    allowed, bare = [names[i] for i in usable], [name_in(feature) for feature in features]
    if None not in bare:
        require_known("input that varies and is in use, called", map(str, bare), allowed)
        return untrained(family, len(names), np.flatnonzero([name in bare for name in names]) if bare else usable)
    view = Expressions.of(inputs, tuple(map(as_text, features)))
    require_known("input that varies and is in use, called", np.array(names)[view.slopes.any(axis=1)].tolist(), allowed)
    return replace(untrained(family, len(features), np.arange(len(features))), view=view)


def feature_names(factor: Kernel, inputs: Sequence[str]) -> list[str]:
    """Of the features that it uses."""
    names = factor.view.labels if factor.view else inputs
    return [name for name, weight in zip(names, factor.weights, strict=True) if weight > 0]


def describe(kernel: AnyKernel, inputs: Sequence[str]) -> str:
    def one(factor: Kernel) -> str:
        family = "squared_exponential" if factor.family == "gaussian" else factor.family
        used = feature_names(factor, inputs)
        return family if used == list(inputs) else f"{family}({', '.join(used)})"

    products = kernel.products if isinstance(kernel, Compound) else ((0,),)
    return " + ".join(" * ".join(one(kernel.factors[f]) for f in product) for product in products)
