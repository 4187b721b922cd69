"""Beams, and the distinct rows that they ask the model for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import offsets, running_sum
from torch_kgcr.memory import chunks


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
    def best(cls, values: Tensor, size: int) -> Beam:
        """Each query's ``size`` best entities, less those worth 0, which change nothing. Ties go to the lower id."""
        if size >= values.shape[1]:
            return cls.where(values > 0, values)
        top, entity = values.detach().topk(size + 1)
        edge, entity = top[:, size - 1], entity[:, :size]
        tied = ((edge == top[:, size]) & (edge > 0)).nonzero()[:, 0]
        entity[tied] = values.detach()[tied].argsort(dim=1, descending=True, stable=True)[:, :size]
        query, rank = (top[:, :size] > 0).nonzero().T
        return cls(query, entity[query, rank], values[query, entity[query, rank]])

    def first(self, size: int) -> Beam:
        """The first ``size`` pairs of each query."""
        return self.take(running_sum(self.query, torch.ones_like(self.query)) <= size)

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
    """

    head: Tensor
    rel: Tensor
    row: Tensor
    query: Tensor
    value: Tensor


def blocks(beam: Beam, rel_type: Tensor, num_nodes: int, height: int) -> Iterator[Block]:
    """Cuts one hop into blocks of ``height`` rows. A row that many queries need is in one block, once."""
    keys, row, count = (rel_type[beam.query] * num_nodes + beam.entity).unique(return_inverse=True, return_counts=True)
    order = (row // height * len(rel_type) + beam.query).argsort(stable=True)
    beam, row = beam.take(order), row[order]
    starts = [*offsets(count)[:-1:height].tolist(), len(row)]
    for i, rows in enumerate(chunks(len(keys), height)):
        pairs = slice(starts[i], starts[i + 1])
        yield Block(
            keys[rows] % num_nodes,
            keys[rows] // num_nodes,
            row[pairs] - rows.start,
            beam.query[pairs],
            beam.value[pairs],
        )
