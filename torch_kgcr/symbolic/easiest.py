"""The easiest reasoning tree of every answer, by dynamic programming over frontiers."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import find
from torch_kgcr.graph.syncs import positions, tally, upload
from torch_kgcr.query import walk
from torch_kgcr.symbolic.exact import SetAlgebra, has_negation
from torch_kgcr.symbolic.frontier import Frontiers
from torch_kgcr.symbolic.residual import NEGATION, NO_TREE, TRIVIAL, Residual


class Easiest(NamedTuple):
    """A frontier with two costs on each pair. Each has its own minimum, so neither follows from the other.

    Attributes:
        keys: The pairs.
        label: The position in ``table`` of each pair's easiest residual.
        links: The fewest hops over missing links that reach each pair.
        table: Residuals in order, so that the easiest has the lowest label.
    """

    keys: Tensor
    label: Tensor
    links: Tensor
    table: list[Residual]

    def only(self, mask: Tensor) -> "Easiest":
        """The pairs where ``mask`` holds."""
        return self.take(mask.nonzero()[:, 0])

    def take(self, rows: Tensor) -> "Easiest":
        """The pairs at some positions."""
        return Easiest(self.keys.take(rows), self.label.take(rows), self.links.take(rows), self.table)


class HardnessAlgebra(Frontiers):
    """Nodes as their entities in the full graph, each with its easiest tree."""

    def _free(self, keys: Tensor) -> Easiest:
        return Easiest(keys, torch.zeros_like(keys), torch.zeros_like(keys), [TRIVIAL])

    def anchor(self, column: int) -> Easiest:
        return self._free(self.anchor_keys(column))

    def everything(self) -> Easiest:
        return self._free(self.all_keys())

    def project(self, source: Easiest, column: int) -> Easiest:
        pair, link, keys = self.hop(source.keys, column)
        missing = self.index.held_out.index_select(0, link)
        outcomes = [residual for left in source.table for residual in (left, left.after_missing_link())]
        label, table = _relabel((2 * source.label).index_select(0, pair).add_(missing), outcomes)
        links = source.links.index_select(0, pair).add_(missing)
        keys, slot = self.distinct(keys, column)
        if slot is not None:
            label, links = least(label, slot, len(keys)), least(links, slot, len(keys))
        return Easiest(keys, label, links, table)

    def intersect(self, left: Easiest, right: Easiest) -> Easiest:
        left, right = sorted((left, right), key=lambda side: len(side.keys))
        position, found = find(right.keys, left.keys)
        (both,) = positions(found)
        left, position = left.take(both), position[both]
        label, table = _combine(left.label, left.table, right.label[position], right.table, Residual.intersect)
        return Easiest(left.keys, label, left.links + right.links[position], table)

    def unite(self, left: Easiest, right: Easiest) -> Easiest:
        keys, slot = torch.cat([left.keys, right.keys]).unique(return_inverse=True)
        one, other = (  # A branch that lacks the entity has no tree for it.
            torch.full_like(keys, len(side.table)).scatter_(0, slots, side.label)
            for side, slots in zip((left, right), slot.tensor_split([len(left.keys)]), strict=True)
        )
        label, table = _combine(one, [*left.table, NO_TREE], other, [*right.table, NO_TREE], Residual.unite)
        return Easiest(keys, label, least(torch.cat([left.links, right.links]), slot, len(keys)), table)

    def subtract(self, kept: Easiest, negated: Easiest) -> Easiest:
        return kept.only(~find(negated.keys, kept.keys)[1])


def classify(index: TripleIndex, batch: QueryBatch) -> tuple[Easiest, Tensor]:
    """The hard answers of a batch with their labels, and the frontier of its easy answers."""
    full = walk(batch.shape, HardnessAlgebra(index, batch))
    if not has_negation(batch):
        costly, free = positions(full.links > 0, full.links == 0)
        return full.take(costly), full.keys[free]
    easy = walk(batch.shape, SetAlgebra(index, batch, observed_only=True))
    hard = full.only(~find(easy, full.keys)[1])
    return hard._replace(table=[NEGATION if residual == TRIVIAL else residual for residual in hard.table]), easy


def least(values: Tensor, slot: Tensor, size: int) -> Tensor:
    """The least value in each of ``size`` slots."""
    return values.new_full((size,), 2**62).scatter_reduce_(0, slot, values, "amin")


def _relabel(choice: Tensor, outcomes: list[Residual]) -> tuple[Tensor, list[Residual]]:
    """Positions in ``outcomes`` as labels of a sorted table."""
    table = sorted(set(outcomes))
    label = {residual: i for i, residual in enumerate(table)}
    return upload([label[residual] for residual in outcomes], choice.device).long().index_select(0, choice), table


def _combine(
    left: Tensor,
    left_table: list[Residual],
    right: Tensor,
    right_table: list[Residual],
    join: Callable[[Residual, Residual], Residual],
) -> tuple[Tensor, list[Residual]]:
    """Joins two labels a pair. Only combinations that occur are named: a large tree has too many that could."""
    width = len(right_table)
    occurs = tally(both := left * width + right, len(left_table) * width) > 0
    outcomes = [join(left_table[i // width], right_table[i % width]) for i in occurs.cpu().nonzero()[:, 0].tolist()]
    return _relabel((occurs.cumsum(0) - 1).index_select(0, both), outcomes)
