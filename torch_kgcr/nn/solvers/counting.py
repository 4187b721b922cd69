"""Two baselines that learn nothing, and only count observed links."""

from typing import Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.index import RelationIndex
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.solvers.protocol import Solver
from torch_kgcr.query import walk


class _Counting(Solver):
    """A solver with its observed links sorted by relation."""

    learns = False

    def __init__(self, num_nodes: int, num_relations: int, observed: Data | None = None) -> None:
        super().__init__(num_nodes, num_relations, observed)
        self.links = RelationIndex(self.observed)

    def bind(self, observed: Data) -> Self:
        solver = super().bind(observed)
        solver.links = RelationIndex(solver.observed)
        return solver


class _Paths:
    def __init__(self, solver: _Counting, batch: QueryBatch) -> None:
        self.links, self.size, self.batch = solver.links, solver.num_nodes, batch
        self.rel_type = batch.rel_type(solver.num_relations)

    def anchor(self, column: int) -> Tensor:
        return (self.everything() / self.size).scatter_(1, self.batch.anchors[:, column, None], 1)

    def everything(self) -> Tensor:
        return self.rel_type.new_ones(len(self.batch), self.size, dtype=torch.float64)

    def project(self, source: Tensor, column: int) -> Tensor:
        counts = torch.zeros_like(source)
        for query, link in expand_in_pieces(*self.links.span(self.rel_type[:, column])):
            counts.view(-1).index_add_(
                0, query * self.size + self.links.tails[link], source[query, self.links.heads[link]]
            )
        return counts

    def intersect(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return left + right

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept


class _LastHops(_Paths):
    def project(self, source: Tensor, column: int) -> Tensor:
        return 1 + super().project(self.everything(), column)


@register("frequency")
class AnswerFrequency(_Counting):
    """A baseline that scores an entity by how often it is an observed tail of the relations that end the query.

    It reads no anchor. Each last hop gives an entity 1 plus that count. Counts multiply in an intersection and add in
    a union, negated branches are dropped, and the score is the logarithm. See :class:`Solver` for the arguments.
    """

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return walk(batch.shape, _LastHops(self, batch)).log().float()


@register("paths")
class RelaxedPaths(_Counting):
    """A baseline that counts the observed groundings of a relaxed query.

    Any of the :math:`N` entities may replace an anchor, at the weight :math:`1 / N`. Negated branches are dropped,
    and the score is the logarithm of the count. See :class:`Solver` for the arguments.
    """

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return walk(batch.shape, _Paths(self, batch)).clamp(min=1e-300).log().float()
