"""Telling equal queries apart from different ones."""

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.sparse import first_occurrences
from torch_kgcr.query import walk


def fingerprint(batch: QueryBatch) -> Tensor:
    """A 64-bit hash of each query that ignores the order of branches."""
    return walk(batch.shape, _Fingerprints(batch))


def distinct_queries(batch: QueryBatch) -> tuple[QueryBatch, Tensor]:
    """The first occurrence of each query, and for every query its row among those."""
    prints = fingerprint(batch)
    first = first_occurrences(prints)
    known, order = prints[first].sort()
    return batch[first], order[torch.searchsorted(known, prints)]


class _Fingerprints:
    def __init__(self, batch: QueryBatch) -> None:
        self.batch = batch

    @staticmethod
    def _mix(x: Tensor, salt: int) -> Tensor:
        x = (x + salt) * 0x5851F42D4C957F2D
        x = (x ^ (x >> 29 & 2**35 - 1)) * 0x2545F4914F6CDD1D
        return x ^ (x >> 32 & 2**32 - 1)

    def anchor(self, column: int) -> Tensor:
        return self._mix(self.batch.anchors[:, column], 2)

    def everything(self) -> Tensor:
        return self._mix(torch.zeros_like(self.batch.position), 1)

    def project(self, source: Tensor, column: int) -> Tensor:
        return self._mix(source + 2 * self.batch.relations[:, column] + self.batch.inverse[:, column], 3)

    def intersect(self, left: Tensor, right: Tensor) -> Tensor:
        return left + right

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return left ^ right

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept + self._mix(negated, 2**40)
