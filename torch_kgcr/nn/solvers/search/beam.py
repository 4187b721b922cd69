"""Beams, and the distinct rows that they ask the model for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import places, run_starts
from torch_kgcr.graph.syncs import positions
from torch_kgcr.memory import chunks

_NO_ROW = 2**62


class Beam(NamedTuple):
    """Entities with truth values, for a batch of queries. Each tensor has one entry a pair."""

    query: Tensor
    entity: Tensor
    value: Tensor

    @classmethod
    def of_anchors(cls, entity: Tensor) -> Beam:
        """One certain entity for each query."""
        return cls(
            torch.arange(len(entity), device=entity.device), entity, torch.ones_like(entity, dtype=torch.float32)
        )

    @classmethod
    def where(cls, mask: Tensor, values: Tensor) -> Beam:
        """The pairs of ``[B, N]`` values under a mask, by query and then by entity."""
        query, entity = mask.nonzero().T
        return cls(query, entity, values[query, entity])

    @classmethod
    def top(cls, values: Tensor, size: int) -> Beam:
        """Each query's ``size`` best entities, of which some may be worth 0. Ties go to the lower id."""
        if size >= values.shape[1]:
            return cls.where(values > 0, values)
        # The bits of floats from 0 up sort as the floats do, and the id behind them settles a tie.
        ids = torch.arange(values.shape[1], device=values.device)
        entity = torch.add(-ids, values.detach().float().view(torch.int32), alpha=2**32).topk(size).indices
        query = torch.arange(len(values), device=values.device)[:, None].expand_as(entity)
        return cls(query.flatten(), entity.flatten(), values.gather(1, entity).flatten())

    @classmethod
    def best(cls, values: Tensor, size: int) -> Beam:
        """:meth:`top`, less the entities that are worth 0, which change nothing."""
        return cls.top(values, size).positive()

    def positive(self) -> Beam:
        """The pairs that are worth more than 0."""
        return self.take(*positions(self.value > 0))

    def first(self, size: int) -> Beam:
        """These pairs, of which only the first ``size`` of each query keep their value. The others are worth 0."""
        return self._replace(value=self.value * (places(self.query) < size))

    def take(self, pairs: Tensor | slice) -> Beam:
        """Some of the pairs."""
        return Beam(self.query[pairs], self.entity[pairs], self.value[pairs])

    def join(self, other: Beam) -> Beam:
        """The pairs of both."""
        return Beam(*map(torch.cat, zip(self, other, strict=True)))


class Block(NamedTuple):
    """Some distinct rows, and the pairs of a beam that start from them, sorted by query.

    Attributes:
        head: The head of each row.
        rel: The relation of each row.
        row: The row of each pair.
        query: The query of each pair.
        value: The truth value of each pair.
        shares_until: The number of the last block of the hop that may have pairs of the same queries.
    """

    head: Tensor
    rel: Tensor
    row: Tensor
    query: Tensor
    value: Tensor
    shares_until: int


def blocks(beam: Beam, rel_type: Tensor, num_nodes: int, height: int) -> Iterator[Block]:
    """Cuts one hop into blocks of ``height`` rows, for one host sync.

    A row that many queries need is in one block, once. Pairs that are worth 0 are left out.
    """
    keys, order = (rel_type[beam.query] * num_nodes + beam.entity).where(beam.value > 0, _NO_ROW).sort(stable=True)
    if len(keys) == 0:
        return
    first, live = run_starts(keys), keys < _NO_ROW
    row = first.cumsum(0) - 1
    row_keys = torch.empty_like(keys).scatter_(0, row, keys)

    # These are for as many blocks as there could be, if no row were shared.
    ends = torch.searchsorted(row, torch.arange(height, len(row) + height, height, device=row.device))
    ends = ends.minimum(live.sum())
    next_relation = (keys[ends - 1] // num_nodes + 1) * num_nodes
    shares_until = row[torch.searchsorted(keys, next_relation) - 1] // height
    found = torch.stack([ends, shares_until, (first & live).sum().expand_as(ends)]).tolist()
    bounds, num_rows = [0, *found[0]], found[2][0]

    row, order = row[: bounds[-1]], order[: bounds[-1]]
    by_query = (row // height * len(rel_type) + beam.query[order]).argsort(stable=True)
    beam, row = beam.take(order[by_query]), row[by_query]
    for i, rows in enumerate(chunks(num_rows, height)):
        pairs, own = slice(bounds[i], bounds[i + 1]), row_keys[rows]
        yield Block(
            own % num_nodes,
            own // num_nodes,
            row[pairs] - rows.start,
            beam.query[pairs],
            beam.value[pairs],
            found[1][i],
        )
