"""`fc.partition`: the border and blocks of the inputs (section 4.1)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import networkx as nx

from finecast.cards import Card, Shown
from finecast.designs.borders import smallest_border
from finecast.designs.selection import weighted_outputs
from finecast.fitting.fit import Fit
from finecast.messages import ArgumentError, DataError, as_names, counted, listed, require_count, require_known

SMALL_BLOCK = 4


@dataclass(frozen=True, eq=False, repr=False)
class Partition(Shown):
    """An input in a block shares outputs only with its own block and the border.

    Attributes
    ----------
    border, blocks, inactive : names. The blocks come largest first.
    graph : the interaction graph. Two active inputs are joined if they are active in one output.
    active : each output's active inputs.
    inner : for each block, its own partition, or None if it is small or does not split.
    exact : whether the border is proven to be a smallest one.
    """

    border: list[str]
    blocks: list[list[str]]
    inactive: list[str]
    graph: nx.Graph
    active: dict[str, list[str]]
    inner: list[Partition | None]
    exact: bool

    @property
    def order(self) -> list[str]:
        """The active inputs in the order of the bordered matrix."""
        blocks = (inner.order if inner else block for block, inner in zip(self.blocks, self.inner, strict=True))
        return [*self.border, *(name for block in blocks for name in block)]

    def touched(self, inputs: Iterable[str]) -> list[str]:
        """The outputs in which any of `inputs` is active."""
        chosen = set(inputs)
        return [output for output, names in self.active.items() if chosen.intersection(names)]

    @property
    def card(self) -> Card:
        parts = [("border", self.border), *(("block", block) for block in self.blocks), ("inactive", self.inactive)]
        lines = [f"  {kind}: {listed(names, 30) or 'none'}" for kind, names in parts]
        return Card(f"Partition for {counted(len(self.active), 'output')}", lines)

    def __repr__(self) -> str:
        return repr(self.card)


def partition(
    fit: Fit | Mapping[str, Iterable[str]],
    max_block: int = SMALL_BLOCK,
    *,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
) -> Partition:
    """Find the fewest inputs, the border, without which the rest fall into blocks of at most `max_block`.

    Of equally small borders it takes the one whose inputs are active most often. A block of more than
    four inputs is partitioned again, into blocks of half its size.

    Parameters
    ----------
    fit : a Fit, or a dict from each output to its active inputs
    outputs : names
        By default, a fit's outputs that `design` would use, or all of a dict's.
    inputs : names
        With a dict, every input, so that the inactive ones are known.

    Examples
    --------
    >>> fc.partition({"y": ["a", "b"], "z": ["a", "c"]}, max_block=1).border
    ['a']
    """
    require_count("max_block", max_block, 10**6)
    if isinstance(fit, Fit):
        if inputs is not None:
            raise ArgumentError("inputs= goes with a dict. A fit knows its own inputs.")
        fit, outputs, among = fit.core, None if outputs is None else fit.in_core(outputs), fit.in_core(None)
        names, trends = fit.inputs.varying_names, fit.emulators()
        columns = weighted_outputs(fit, outputs, among=among)[0]
        active = {fit.outputs[j]: [names[i] for i in trends[j][1].terms.active] for j in columns}
    elif isinstance(fit, Mapping):
        stated = {str(output): as_names(own) for output, own in fit.items()}
        chosen = list(stated) if outputs is None else as_names(outputs)
        require_known("output", chosen, stated)
        if not chosen:
            raise DataError("There is no output to partition the inputs for.")
        active, seen = {name: stated[name] for name in chosen}, as_names(n for own in stated.values() for n in own)
        names = seen if inputs is None else as_names(inputs)
        require_known("input", seen, names)
    else:
        raise TypeError(f"partition needs a Fit, or a dict of active inputs by output, not a {type(fit).__name__}.")
    return _split(active, names, int(max_block))


def _split(active: dict[str, list[str]], inputs: list[str], max_block: int) -> Partition:
    uses, position = Counter(name for own in active.values() for name in own), {n: i for i, n in enumerate(inputs)}
    graph = nx.Graph()
    graph.add_nodes_from(name for name in inputs if name in uses)
    for own in dict.fromkeys(map(tuple, active.values())):
        graph.add_edges_from(combinations(own, 2))
    border, exact = smallest_border(graph, max_block, uses)
    pieces = nx.connected_components(graph.subgraph(set(graph) - border))
    blocks = [sorted(piece, key=position.__getitem__) for piece in pieces]
    blocks.sort(key=lambda block: (-len(block), position[block[0]]))
    inner = [_split_block(active, block) for block in blocks]
    inactive = [name for name in inputs if name not in uses]
    return Partition([name for name in inputs if name in border], blocks, inactive, graph, active, inner, exact)


def _split_block(active: dict[str, list[str]], block: list[str]) -> Partition | None:
    if len(block) <= SMALL_BLOCK:
        return None
    members = set(block)
    within = {output: [name for name in own if name in members] for output, own in active.items()}
    inner = _split({output: own for output, own in within.items() if own}, block, len(block) // 2)
    return inner if len(inner.blocks) > 1 else None
