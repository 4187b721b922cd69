"""Telling equal queries apart from different ones."""

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.sparse import first_occurrences
from torch_kgcr.query import Entity, walk
from torch_kgcr.query.graph import Case, QueryGraph, Term


def fingerprint(batch: QueryBatch) -> Tensor:
    """A 64-bit hash of each query that ignores the order of branches."""
    prints = _Fingerprints(batch)
    if isinstance(batch.shape, QueryGraph):
        return torch.stack(list(map(prints.of_case, batch.shape.cases))).sum(0)
    return walk(batch.shape, prints)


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

    def of_case(self, case: Case) -> Tensor:
        """Colour refinement: in each round, a variable takes a hash of its links and of their other ends."""
        select, batch, zero = list(self.batch.shape.select), self.batch, torch.zeros_like(self.batch.position)  # type: ignore[attr-defined]
        colors: dict[Term, Tensor] = {Entity(i): self.anchor(i) for i in range(batch.anchors.shape[1])}
        variables = case.all_variables
        colors |= {own: self._mix(zero, 4 + (select.index(own) + 1 if own in select else 0)) for own in variables}
        for variable, entity in case.fixed:
            colors[variable] = colors[variable] + colors[entity]
        for _ in range(len(variables) + 1):
            seen = dict.fromkeys(colors, zero)
            for atom in case.atoms:
                column, salt = int(atom.relation), 2**41 if atom in case.links else 2**42
                for flip, (end, other) in enumerate((atom[::2], atom[::-2])):
                    link = 2 * batch.relations[:, column] + (batch.inverse[:, column] ^ bool(flip))
                    seen[end] = seen[end] + self._mix(colors[other] + link, salt)
            colors = {end: self._mix(colors[end] + seen[end], 5) for end in colors}
        own = {*variables, *(end for atom in case.atoms for end in atom[::2])}
        return self._mix(sum((colors[end] for end in own), zero), 6)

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
