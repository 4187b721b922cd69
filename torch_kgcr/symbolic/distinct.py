"""The fewest distinct missing links of an answer, where one link can serve several hops."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.edges import triple_keys, turned_forward
from torch_kgcr.graph.sparse import expand, find, repeats_in_row, run_starts, span_of
from torch_kgcr.graph.syncs import distinct, positions, prune
from torch_kgcr.query import Negation, Projection, Query, walk
from torch_kgcr.query.shapes import positive_hops
from torch_kgcr.symbolic.easiest import Easiest, least
from torch_kgcr.symbolic.exact import SetAlgebra
from torch_kgcr.symbolic.frontier import in_pieces

MOST_GROUNDINGS = 2**24
_NO_WAY = 2**31  # More links than any way has.


def with_distinct_links(index: TripleIndex, batch: QueryBatch, hard: Easiest) -> Easiest:
    """Answers whose ``links`` count a missing link once, where ``hard`` counts it once for each hop that uses it.

    The two differ only for a pair that needs several hops, of a query with one relation in two hops. Few pairs do.
    """
    size, query = index.num_nodes, hard.keys // index.num_nodes
    columns = positive_hops(batch.shape)
    if len(columns) < 2:
        return hard
    twice = repeats_in_row(torch.stack([batch.relations[:, column] for column in columns], dim=1)).any(1)
    doubtful = (hard.links > 1) & twice[query]
    bound = torch.zeros_like(batch.position).scatter_reduce_(0, query, hard.links * doubtful, "amax")
    pairs, rows = positions(doubtful, bound > 0)
    if len(pairs) == 0:
        return hard
    keys = torch.searchsorted(rows, query[pairs]) * size + hard.keys[pairs] % size
    fewest = hard.links[pairs]

    def solve(piece: QueryBatch) -> None:
        own_keys = keys - piece.position[0] * size  # Those of other pieces are out of range, and match nothing.
        groundings = _Groundings(index, piece)
        walk(piece.shape, groundings)
        groundings.keep_towards(own_keys)
        ways = walk(piece.shape, _WayAlgebra(groundings, bound[rows[piece.position]]))
        position, found = find(own_keys, ways.keys)
        fewest.scatter_reduce_(0, position, ways.size.where(found, _NO_WAY), "amin")

    list(in_pieces(batch[rows].renumbered(), solve))
    return hard._replace(links=hard.links.index_copy(0, pairs, fewest))


class _Groundings(SetAlgebra):
    """A walk that remembers each hop's links, as source key, position in the index and target key."""

    def __init__(self, index: TripleIndex, batch: QueryBatch) -> None:
        super().__init__(index, batch)
        self.hops: dict[int, Tensor] = {}
        self.negated: list[Tensor] = []

    def project(self, source: Tensor, column: int) -> Tensor:
        pair, link, keys = self.hop(source, column)
        self.hops[column] = torch.stack([source[pair], link, keys])
        return self.distinct(keys, column)[0]

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        self.negated.append(negated)
        return super().subtract(kept, negated)

    def keep_towards(self, answers: Tensor) -> None:
        """Forgets the links that lead to none of the sorted keys ``answers``."""
        masks = {}

        def mark(node: Query, keys: Tensor) -> None:
            if isinstance(node, Projection):
                hop = self.hops[column := int(node.relation)]
                masks[column] = find(keys, hop[2])[1]
                keys = hop[0].where(masks[column], -1)[prune(masks[column])].sort().values
            for child in node.children:
                mark(child, keys[:0] if isinstance(node, Negation) else keys)

        mark(self.batch.shape, answers)
        for column, kept in zip(masks, positions(*masks.values()), strict=True):
            self.hops[column] = self.hops[column][:, kept]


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

    def take(self, rows: Tensor | slice) -> "_Ways":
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
        missing = index.held_out[link]
        some = prune(missing)
        rel, size = index.relation_of(link[some]), index.num_nodes
        triples = torch.stack([source[some] % size, rel, target[some] % size])
        forward = triple_keys(turned_forward(triples, index.num_relations), size, index.num_relations)
        _, number, uses = distinct(distinct(forward)[1] * len(self.bound) + source[some] // size)
        numbers = torch.full_like(link, -1)
        numbers[some] = number.where(missing[some] & (uses[number] > 1), -1)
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
        return kept.take(*positions(~find(next(self.negated), kept.keys)[1]))

    def _at(self, ways: _Ways, keys: Tensor) -> tuple[Tensor, _Ways]:
        """The ways to each of ``keys``, and the position in ``keys`` that each belongs to."""
        start, count = span_of(ways.keys, keys)
        self.groundings.admit(total := int(count.sum()))
        if total > MOST_GROUNDINGS:
            raise InputError(
                f"a {self.groundings.batch.type} query has over {MOST_GROUNDINGS:,} groundings that could use one "
                "missing link twice, which is the limit; repeat its relations less often"
            )
        row, way = expand(start, count, total)
        return row, ways.take(way)

    def _pruned(self, ways: _Ways) -> _Ways:
        """Each way once, less those that cannot beat the bound or another way to their pair."""
        shared = ways.shared.masked_fill(repeats_in_row(ways.shared), -1).sort(dim=1, descending=True).values
        ways = ways._replace(shared=shared)
        hopeful = ways.size < self.bound[ways.keys // self.index.num_nodes]
        some = prune(hopeful)
        ways, hopeful = ways.take(some), hopeful[some]
        pairs, slot, _ = distinct(ways.keys)
        best = least(ways.size, slot, len(pairs))[slot]
        useful = hopeful & ((ways.alone < best) | (ways.size == best))  # Other hops can pay for shared links only.
        some = prune(useful)
        ways, slot, useful = ways.take(some), slot[some], useful[some]
        ways = ways._replace(shared=ways.shared[:, prune((ways.shared >= 0).any(0))])
        for column in ways.shared.T if len(slot) else ():
            slot = distinct(slot * (column.max() + 2) + column + 1)[1]
        order = (slot * _NO_WAY + ways.alone).argsort()
        return ways.take(order[run_starts(slot[order]) & useful[order]])
