"""Arithmetic on the inputs, written as text such as `log(k) * depth`. It is only parsed, never run."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from finecast.arrays import Floats
from finecast.data.inputs import Inputs
from finecast.data.sampling import sobol
from finecast.messages import DataError, listed, require_known

LONGEST_TEXT, REFERENCE_POINTS, STEP = 2000, 256, 1e-6
# Formulas are evaluated and printed recursively.
MAX_FORMULA_DEPTH = 100
FUNCTIONS = {name: getattr(np, name) for name in ("log", "exp", "sqrt", "sin", "cos", "tanh", "abs")}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}


def parse(text: str) -> ast.expr:
    """An awkward name stands in backticks, and becomes a string in the tree. `^` is a power."""
    if len(text) > LONGEST_TEXT:
        raise DataError(f"A formula may have {LONGEST_TEXT:,} characters, and this one has {len(text):,}.")
    plain = re.sub(r"`([^`]*)`|\^", lambda found: "**" if found[1] is None else repr(found[1]), text)
    try:
        tree = ast.parse(plain.strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise DataError(f"{text!r} cannot be read as a formula. Put an awkward name in `backticks`.") from None
    depth = 0
    nodes: list[ast.AST] = [tree]
    while nodes := [child for node in nodes for child in ast.iter_child_nodes(node)]:
        depth += 1
    if depth > MAX_FORMULA_DEPTH:
        raise DataError(
            f"The formula {text[:40]!r}… chains or nests {depth} operations, which exceeds the limit of "
            f"{MAX_FORMULA_DEPTH}. Group a long sum in parentheses, or make it an input."
        )
    return tree


def as_text(node: ast.expr) -> str:
    """The inverse of `parse`."""
    quoted = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
    return re.sub(quoted, lambda found: f"`{ast.literal_eval(found[0])}`", ast.unparse(node))


def name_in(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
    return None


def evaluate(node: ast.expr, values: Mapping[str, Any]) -> Any:
    if (name := name_in(node)) is not None:
        require_known("input", [name], [*values, "pi"])
        return values.get(name, np.pi)
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](evaluate(left, values), evaluate(right, values))
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate(operand, values)
        case ast.Call(ast.Name(name), [argument], []):
            if name not in FUNCTIONS:
                raise DataError(
                    f"There is no function {name!r}, only {listed(FUNCTIONS)}. Put an awkward name in `backticks`."
                )
            return FUNCTIONS[name](evaluate(argument, values))
    raise DataError(f"{as_text(node)!r} is not arithmetic on the inputs, such as 'log(a) / b^2'.")


@dataclass(frozen=True, eq=False)
class Expressions:
    """Features of scaled points, each taken to [-1, 1] by its `ends`. A bare name keeps its input's own scale."""

    inputs: Inputs
    texts: tuple[str, ...]
    ends: Floats

    @classmethod
    def of(cls, inputs: Inputs, texts: tuple[str, ...]) -> Self:
        unscaled = cls(inputs, texts, np.outer([-1.0, 1.0], np.ones(len(texts))))
        values = unscaled(unscaled._reference)
        for text in np.array(texts)[np.ptp(values, axis=0) == 0].tolist():
            raise DataError(f"{text!r} does not vary with the inputs, so a covariance cannot use it.")
        return cls(inputs, texts, np.array([values.min(axis=0), values.max(axis=0)]))

    @cached_property
    def _reference(self) -> Floats:
        return self.inputs.place(sobol(REFERENCE_POINTS, int(self.inputs.varying.sum()), np.random.default_rng(0)))

    @cached_property
    def _trees(self) -> list[ast.expr]:
        return [parse(text) for text in self.texts]

    def __call__(self, x: Floats) -> Floats:
        values = self._values(x)
        for point, feature in np.argwhere(~np.isfinite(values))[:1].tolist():
            own = zip(self.inputs.names, self.inputs.unscaled(x[[point]])[0], strict=True)
            where = ", ".join(f"{name} = {value:g}" for name, value in own if name in _names(self._trees[feature]))
            raise DataError(
                f"The covariance uses {self.texts[feature]!r}, which has no finite value where {where}. "
                "It needs one wherever the inputs may lie."
            )
        return values

    def _values(self, x: Floats) -> Floats:
        own = dict(zip(self.inputs.names, self.inputs.unscaled(x).T, strict=True))
        scaled, found = dict(zip(self.inputs.varying_names, x.T, strict=True)), np.empty((len(x), len(self.texts)))
        with np.errstate(all="ignore"):
            for f, tree in enumerate(self._trees):
                found[:, f] = evaluate(tree, own | scaled if name_in(tree) else own)
            return (2 * found - self.ends.sum(axis=0)) / (self.ends[1] - self.ends[0])

    def _jacobian(self, x: Floats) -> Floats:
        """`(point, input, feature)`. It is zero at the very edge of a feature's domain."""
        used, found = set().union(*map(_names, self._trees)), np.zeros((*x.shape, len(self.texts)))
        for i, name in enumerate(self.inputs.varying_names):
            if name in used:
                step = STEP * (np.arange(x.shape[1]) == i)
                found[:, i] = (self._values(x + step) - self._values(x - step)) / (2 * STEP)
        return np.where(np.isfinite(found), found, 0)

    @cached_property
    def slopes(self) -> Floats:
        return np.abs(self._jacobian(self._reference)).mean(axis=0)

    def pull(self, x: Floats, gradient: Floats) -> Floats:
        return np.matvec(self._jacobian(x), gradient)

    @property
    def labels(self) -> list[str]:
        return list(self.texts)


def _names(tree: ast.expr) -> set[str | None]:
    return {name_in(node) for node in ast.walk(tree) if isinstance(node, ast.expr)}
