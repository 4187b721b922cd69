"""The fewest distinct missing links of an answer, where one link can serve several hops."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.graph.sparse import expand, find, repeats_in_row, run_starts, span_of
from torch_kgcr.query import Negation, Projection, Query, walk
from torch_kgcr.query.shapes import positive_hops
from torch_kgcr.symbolic.easiest import Easiest, least
from torch_kgcr.symbolic.exact import SetAlgebra
from torch_kgcr.symbolic.frontier import in_pieces

MOST_GROUNDINGS = 2**24


def with_distinct_links(index: TripleIndex, batch: QueryBatch, hard: Easiest) -> Easiest:
    """Answers whose ``links`` count a missing link once, where ``hard`` counts it once for each hop that uses it.

    The two differ only for a pair that needs several hops, of a query with one relation in two hops. Few pairs do.
    """
    size, twice = index.num_nodes, repeats_in_row(batch.relations[:, positive_hops(batch.shape)]).any(1)
    pairs = ((hard.links > 1) & twice[hard.keys // size]).nonzero()[:, 0]
    if len(pairs) == 0:
        return hard
    rows, row = (hard.keys[pairs] // size).unique_consecutive(return_inverse=True)
    keys, links = row * size + hard.keys[pairs] % size, hard.links.clone()

    def solve(piece: QueryBatch) -> None:
        start = int(piece.position[0]) * size
        mine = (keys >= start) & (keys < start + len(piece) * size)
        links[pairs[mine]] = _fewest(index, piece, keys[mine] - start, hard.links[pairs[mine]])

    list(in_pieces(batch[rows].renumbered(), solve))
    return hard._replace(links=links)


def _fewest(index: TripleIndex, batch: QueryBatch, keys: Tensor, at_most: Tensor) -> Tensor:
    groundings = _Groundings(index, batch)
    walk(batch.shape, groundings)
    groundings.keep_towards(batch.shape, keys)
    bound = torch.zeros_like(batch.position).scatter_reduce_(0, keys // index.num_nodes, at_most, "amax")
    ways = walk(batch.shape, _WayAlgebra(groundings, bound))
    position, found = find(keys, ways.keys)
    return at_most.scatter_reduce(0, position[found], ways.size[found], "amin")


class _Groundings(SetAlgebra):
    """A walk that remembers each hop's links, as source key, position in the index and target key."""

    def __init__(self, index: TripleIndex, batch: QueryBatch) -> None:
        super().__init__(index, batch)
        self.hops: dict[int, Tensor] = {}
        self.negated: list[Tensor] = []

    def project(self, source: Tensor, column: int) -> Tensor:
        pair, link, keys = self.hop(source, column)
        self.hops[column] = torch.stack([source[pair], link, keys])
        return self.distinct(keys)[0]

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        self.negated.append(negated)
        return super().subtract(kept, negated)

    def keep_towards(self, node: Query, keys: Tensor) -> None:
        """Forgets the links under ``node`` that lead to none of the sorted ``keys``."""
        if isinstance(node, Projection):
            hop = self.hops[int(node.relation)]
            hop = self.hops[int(node.relation)] = hop[:, find(keys, hop[2])[1]]
            keys = hop[0].unique_consecutive()
        for child in node.children:
            self.keep_towards(child, keys[:0] if isinstance(node, Negation) else keys)


class _Ways(NamedTuple):
    """Ways to reach pairs, sorted by key.

    Attributes:
        keys: The pair that each way reaches.
        alone: How many of its missing links no other hop could use.
        shared: ``[M, W]``: the numbers of its other missing links, descending, and then -1.
    """

    keys: Tensor
    alone: Tensor
    shared: Tensor

    @property
    def size(self) -> Tensor:
        return self.alone + (self.shared >= 0).sum(1)

    def take(self, rows: Tensor) -> "_Ways":
        return _Ways(*(column[rows] for column in self))


class _WayAlgebra:
    """Nodes as the ways to reach their entities with fewer missing links than each query's ``bound``."""

    def __init__(self, groundings: _Groundings, bound: Tensor) -> None:
        self.groundings, self.index, self.bound = groundings, groundings.index, bound
        self.negated = iter(groundings.negated)  # Both walks meet the negations in one order.
        self.numbers = self._shared_numbers()

    def _shared_numbers(self) -> dict[int, Tensor]:
        """For each link of each hop: a number if it is missing and another hop of its query has it too, or else -1."""
        index, hops = self.index, self.groundings.hops
        source, link, target = torch.cat(list(hops.values()), dim=1)
        missing = index.held_out[link].nonzero()[:, 0]
        rel, size = index.relation_of(link[missing]), index.num_nodes
        triples = torch.stack([source[missing] % size, rel, target[missing] % size])
        forward = triple_keys(turned_forward(triples, index.num_relations), size, index.num_relations)
        named = forward.unique(return_inverse=True)[1] * len(self.bound) + source[missing] // size
        _, number, uses = named.unique(return_inverse=True, return_counts=True)
        numbers = torch.full_like(link, -1).index_copy_(0, missing, number.where(uses[number] > 1, -1))
        return dict(zip(hops, numbers.split([hop.shape[1] for hop in hops.values()]), strict=True))

    def _free(self, keys: Tensor) -> _Ways:
        return _Ways(keys, torch.zeros_like(keys), keys.new_empty(len(keys), 0))

    def anchor(self, column: int) -> _Ways:
        return self._free(self.groundings.anchor_keys(column))

    def everything(self) -> _Ways:
        return self._free(self.groundings.all_keys())

    def project(self, source: _Ways, column: int) -> _Ways:
        (start, link, end), number = self.groundings.hops[column], self.numbers[column]
        row, ways = self._at(source, start)
        alone = ways.alone + (self.index.held_out[link] & (number < 0))[row]
        return self._pruned(_Ways(end[row], alone, torch.cat([ways.shared, number[row, None]], dim=1)))

    def intersect(self, left: _Ways, right: _Ways) -> _Ways:
        row, right = self._at(right, left.keys)
        left = left.take(row)
        return self._pruned(_Ways(left.keys, left.alone + right.alone, torch.cat([left.shared, right.shared], dim=1)))

    def unite(self, left: _Ways, right: _Ways) -> _Ways:
        shared = torch.block_diag(left.shared + 1, right.shared + 1) - 1
        return self._pruned(_Ways(torch.cat([left.keys, right.keys]), torch.cat([left.alone, right.alone]), shared))

    def subtract(self, kept: _Ways, negated: _Ways) -> _Ways:
        return kept.take(~find(next(self.negated), kept.keys)[1])

    def _at(self, ways: _Ways, keys: Tensor) -> tuple[Tensor, _Ways]:
        """The ways to each of ``keys``, and the position in ``keys`` that each belongs to."""
        start, count = span_of(ways.keys, keys)
        self.groundings.admit(int(count.sum()))
        if count.sum() > MOST_GROUNDINGS:
            raise InputError(
                f"a {self.groundings.batch.type} query has over {MOST_GROUNDINGS:,} groundings that could use one "
                "missing link twice, which is the limit; repeat its relations less often"
            )
        row, way = expand(start, count)
        return row, ways.take(way)

    def _pruned(self, ways: _Ways) -> _Ways:
        """Each way once, less those that cannot beat the bound or another way to their pair."""
        shared = ways.shared.masked_fill(repeats_in_row(ways.shared), -1).sort(dim=1, descending=True).values
        ways = ways._replace(shared=shared)
        ways = ways.take(ways.size < self.bound[ways.keys // self.index.num_nodes])
        pairs, slot = ways.keys.unique(return_inverse=True)
        best = least(ways.size, slot, len(pairs))[slot]
        useful = (ways.alone < best) | (ways.size == best)  # Other hops can pay for shared links only.
        ways, slot = ways.take(useful), slot[useful]
        ways = ways._replace(shared=ways.shared[:, (ways.shared >= 0).any(0)])
        for column in ways.shared.T:
            slot = (slot * (column.max() + 2) + column + 1).unique(return_inverse=True)[1]
        order = (slot * (self.bound.max() + 1) + ways.alone).argsort()
        return ways.take(order[run_starts(slot[order])])
