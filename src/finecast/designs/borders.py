"""The smallest set of vertices whose removal leaves a graph in small pieces.

The problem is NP-hard, so small graphs are searched in full and large ones locally. A set is the bits of an integer.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import networkx as nx

EXACT_UP_TO = 24
# A move costs about the size of a piece, so larger pieces get fewer.
MOVES_PER_VERTEX, MOVES_TIMES_PIECE = 15, 8000
MOST_EVICTED, REFILL_TRIES = 3, 16


def smallest_border(graph: nx.Graph, largest: int, preference: Mapping[Any, int]) -> tuple[set[Any], bool]:
    """A border that leaves pieces of at most `largest`, and whether it is known to be a smallest one.

    Among borders of one size, that with the most `preference` is taken.
    """
    border, exact, order = set(), True, {vertex: i for i, vertex in enumerate(graph)}
    for piece in nx.connected_components(graph):
        if len(piece) <= largest:
            continue
        vertices = sorted(piece, key=lambda vertex: (-graph.degree[vertex], -preference[vertex], order[vertex]))
        bit = {vertex: 1 << i for i, vertex in enumerate(vertices)}
        dearer_than_any_preference = 1 + sum(preference[vertex] for vertex in vertices)
        search = _Search(
            [sum(bit[other] for other in graph[vertex]) for vertex in vertices],
            [dearer_than_any_preference - preference[vertex] for vertex in vertices],
            largest,
        )
        found = search.locally()
        if len(vertices) <= EXACT_UP_TO:
            found = search.in_full(0, 0, found)
        exact &= len(vertices) <= EXACT_UP_TO
        border |= {vertices[i] for i in _members(found)}
    return border, exact


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


@dataclass(frozen=True)
class _Search:
    """Vertices are numbered from the best connected down."""

    neighbours: list[int]
    costs: list[int]
    largest: int

    @property
    def everything(self) -> int:
        return (1 << len(self.costs)) - 1

    def cost(self, border: int) -> int:
        return sum(self.costs[i] for i in _members(border))

    def piece(self, start: int, within: int, first: int = 0) -> int:
        """The piece of `within` that holds `start`, grown through `first` if it can, until it is one too large."""
        piece, reach = 1 << start, self.neighbours[start]
        while piece.bit_count() <= self.largest and (frontier := reach & within & ~piece):
            vertex = next(_members(frontier & first or frontier))
            piece, reach = piece | 1 << vertex, reach | self.neighbours[vertex]
        return piece

    def oversized(self, within: int, kept: int) -> Iterator[int]:
        """Pieces that are one too large and share only `kept` vertices. A border needs a vertex from each."""
        for start in (*_members(kept), *_members(within & ~kept)):
            while within >> start & 1 and (piece := self.piece(start, within, kept)).bit_count() > self.largest:
                yield piece & ~kept
                within &= ~piece | kept

    def crowding(self, within: int, kept: int) -> int:
        """The least cost of the neighbours that one kept piece has no room for. It bounds dense graphs well."""
        least = 0
        while kept:
            piece, reach = self.piece(next(_members(kept)), kept), 0
            for vertex in _members(piece):
                reach |= self.neighbours[vertex] & within & ~piece
            costs = sorted((self.costs[i] for i in _members(reach)), reverse=True)
            least, kept = max(least, sum(costs[self.largest - piece.bit_count() :])), kept & ~piece
        return least

    def in_full(self, border: int, kept: int, best: int) -> int:
        """Branch and bound over the borders that contain `border` and avoid `kept`."""
        bound, limit, narrowest = self.cost(border), self.cost(best), 0
        if bound + self.crowding(self.everything & ~border, kept) >= limit:
            return best
        for choices in self.oversized(self.everything & ~border, kept):
            if not choices or (bound := bound + min(self.costs[i] for i in _members(choices))) >= limit:
                return best
            if not narrowest or choices.bit_count() < narrowest.bit_count():
                narrowest = choices
        if not narrowest:
            return border if bound < limit else best
        for vertex in _members(narrowest):
            best = self.in_full(border | 1 << vertex, kept, best)
            kept |= 1 << vertex
        return best

    def refill(self, rest: int, vertices: list[int]) -> int:
        """Take each of `vertices` out of the border if it fits among the `rest`."""
        for vertex in vertices:
            crowded = (self.neighbours[vertex] & rest).bit_count() >= self.largest
            if not crowded and self.piece(vertex, rest).bit_count() <= self.largest:
                rest |= 1 << vertex
        return rest

    def forced(self, rest: int, vertex: int, rng: Random) -> int:
        """The `rest` with `vertex` let in and a few neighbours put out, then refilled; or as it was, if that fails."""
        trial, freed = rest | 1 << vertex, 0
        for _ in range(MOST_EVICTED + 1):
            if self.piece(vertex, trial).bit_count() <= self.largest:
                waiting = list(_members(freed & ~trial))
                return self.refill(trial, rng.sample(waiting, min(len(waiting), REFILL_TRIES)))
            evicted = rng.choice(list(_members(self.neighbours[vertex] & trial)))
            for other in _members(self.piece(evicted, rest)):
                freed |= self.neighbours[other]
            trial &= ~(1 << evicted)
        return rest

    def locally(self) -> int:
        """From a greedy start, force one vertex after another out of the border, wherever that makes it no larger."""
        count, rng = len(self.costs), Random(0)
        rest = best = self.refill(0, list(reversed(range(count))))
        for _ in range(min(MOVES_PER_VERTEX * count, MOVES_TIMES_PIECE // self.largest)):
            vertex = rng.choice(list(_members(self.everything & ~rest)))
            trial = self.forced(rest, vertex, rng)
            if trial.bit_count() >= rest.bit_count():
                rest = trial
                best = max(best, rest, key=self.cost)
        return self.everything & ~self.refill(best, list(_members(self.everything & ~best)))
