"""How far each entity is from being an answer on the observed graph."""

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.graph.syncs import positions
from torch_kgcr.query import walk

NEVER = 2**10  # The gap of an entity that no added link would make an answer. A query has fewer hops.


def gaps(index: TripleIndex, batch: QueryBatch) -> Tensor:
    """``[B, N]``: the fewest links, true or not, that would make each entity an answer of the query's positive part.

    The held-out links of ``index`` play no part.
    """
    return walk(batch.shape, _GapAlgebra(index, batch))


class _GapAlgebra:
    def __init__(self, index: TripleIndex, batch: QueryBatch) -> None:
        self.index, self.batch, self.rel_type = index, batch, batch.rel_type(index.num_relations)

    def anchor(self, column: int) -> Tensor:
        return self.everything().fill_(NEVER).scatter_(1, self.batch.anchors[:, column, None], 0)

    def everything(self) -> Tensor:
        return self.rel_type.new_zeros(len(self.batch), self.index.num_nodes, dtype=torch.int16)

    def project(self, source: Tensor, column: int) -> Tensor:
        # One added link leads anywhere from a nearest entity, so only the observed links of those can do better.
        index, nearest = self.index, source.amin(1, keepdim=True)
        query, entity = (source == nearest).nonzero().T
        result = (nearest + 1).expand_as(source).contiguous()
        for pair, link in expand_in_pieces(*index.span(entity, self.rel_type[query, column])):
            (observed,) = positions(~index.held_out[link])
            row = query[pair[observed]]
            result[row, index.tails[link[observed]]] = nearest[row, 0]
        return result

    def intersect(self, left: Tensor, right: Tensor) -> Tensor:
        return left.add_(right).clamp_(max=NEVER)

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return left.minimum(right)

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept
