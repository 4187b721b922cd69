"""Sparse frontiers: sets of ``(query, entity)`` pairs, held as sorted keys ``query * num_nodes + entity``."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import expand
from torch_kgcr.graph.syncs import sizes_are_free
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.query import Entity, Projection

T = TypeVar("T")

_BYTES_PER_PAIR = 128
_CPU_PAIRS = 2**21  # Past this, a frontier falls out of the processor's cache.


class _Overflow(Exception):
    """A frontier would be ``args[0]`` times too large."""


class Frontiers:
    """The moves that the sparse algebras share, for one batch of queries."""

    def __init__(self, index: TripleIndex, batch: QueryBatch) -> None:
        self.index, self.batch = index, batch
        self.rel_type = batch.rel_type(index.num_relations)
        self.limit = fitting(_BYTES_PER_PAIR, index.device, on_cpu=_CPU_PAIRS)
        hops = (node for node in batch.shape.nodes() if isinstance(node, Projection))
        self.first_hops = {int(hop.relation) for hop in hops if isinstance(hop.source, Entity)}

    def admit(self, size: int) -> None:
        """Has the batch split if a frontier of this size would pass the budget."""
        # One query alone always goes on: a hop of it meets each link of one relation at most once.
        if size > self.limit and len(self.batch) > 1:
            raise _Overflow(size / self.limit)

    def anchor_keys(self, column: int) -> Tensor:
        """The frontier of an anchor."""
        query = torch.arange(len(self.batch), device=self.index.device)
        return query * self.index.num_nodes + self.batch.anchors[:, column]

    def all_keys(self) -> Tensor:
        """The frontier of a free variable."""
        self.admit(len(self.batch) * self.index.num_nodes)
        return torch.arange(len(self.batch) * self.index.num_nodes, device=self.index.device)

    def hop(self, keys: Tensor, column: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each link out of the frontier: the pair it leaves, its position in the index, and the key it reaches."""
        query = keys // self.index.num_nodes
        base = query * self.index.num_nodes
        start, count = self.index.span(keys - base, self.rel_type[:, column].take(query))
        self.admit(total := int(count.sum()))
        source, link = expand(start, count, total)
        return source, link, base.index_select(0, source).add_(self.index.tails.index_select(0, link))

    def distinct(self, keys: Tensor, hop: int | None = None) -> tuple[Tensor, Tensor | None]:
        """``keys`` as a frontier, and where each went. That is ``None`` if they were a frontier already.

        Those that the column ``hop`` reaches from an anchor always are.
        """
        if hop in self.first_hops or (sizes_are_free(keys) and (keys[1:] > keys[:-1]).all()):
            return keys, None
        narrow = len(self.batch) * self.index.num_nodes < 2**31  # Halves the passes of the radix sort.
        keys, order = (keys.int() if narrow else keys).sort()
        keys, slot = torch.unique_consecutive(keys, return_inverse=True)
        return keys.long(), torch.empty_like(slot).scatter_(0, order, slot)


def in_pieces(batch: QueryBatch, solve: Callable[[QueryBatch], T]) -> Iterator[tuple[QueryBatch, T]]:
    """``solve`` on consecutive pieces of ``batch``. A piece whose frontier would pass the budget is split first."""
    pending = [batch]
    while pending:
        piece = pending.pop()
        try:
            result = solve(piece)
        except _Overflow as overflow:
            size = max(1, int(len(piece) / (1.5 * overflow.args[0])))
            pending.extend(piece[rows] for rows in reversed(chunks(len(piece), size)))
        else:
            yield piece, result


def to_pairs(batch: QueryBatch, keys: Tensor, num_nodes: int) -> Tensor:
    """A frontier as ``[2, M]``: positions in the query set, and entities."""
    return torch.stack([batch.position[keys // num_nodes], keys % num_nodes])
