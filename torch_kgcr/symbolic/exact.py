"""Exact answers."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph import Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.query_set import joined_pairs
from torch_kgcr.graph.sparse import distinct_columns, find
from torch_kgcr.query import Negation, QueryGraph, walk
from torch_kgcr.symbolic.frontier import Frontiers, in_pieces, to_pairs
from torch_kgcr.symbolic.join import Join


class SetAlgebra(Frontiers):
    """Nodes as sets of entities.

    Args:
        index: The links.
        batch: The queries.
        observed_only: Whether to pass over the index's held-out links.
    """

    def __init__(self, index: TripleIndex, batch: QueryBatch, observed_only: bool = False) -> None:
        super().__init__(index, batch)
        self.observed_only = observed_only

    def anchor(self, column: int) -> Tensor:
        return self.anchor_keys(column)

    def everything(self) -> Tensor:
        return self.all_keys()

    def project(self, source: Tensor, column: int) -> Tensor:
        _, link, keys = self.hop(source, column)
        return self.distinct(keys[~self.index.held_out[link]] if self.observed_only else keys, column)[0]

    def intersect(self, left: Tensor, right: Tensor) -> Tensor:
        left, right = sorted((left, right), key=len)
        return left[find(right, left)[1]]

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return self.distinct(torch.cat([left, right]))[0]

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept[~find(negated, kept)[1]]


def answers(queries: Queries, data: Data, *, num_relations: int | None = None) -> Tensor:
    """The exact answers of queries on a graph.

    Args:
        queries: The queries, by id.
        data: The graph.
        num_relations: The number of relations. By default, the graph's.

    Returns:
        ``[2, M]``, sorted: a position in ``queries``, and an answer of that query. With ``k`` answer variables it
        is ``[1 + k, M]``, and a query that has fewer has -1 for the rest.
    """
    index = TripleIndex(data, num_relations=num_relations)
    queries = QuerySet.of(queries).to(index.device).check(index.num_nodes, index.num_relations)
    pairs = joined_pairs([index.keys.new_empty(2, 0), *(batch_answers(index, batch) for batch in queries.batches)])
    return pairs[:, pairs[0].argsort(stable=True)]


def batch_answers(index: TripleIndex, batch: QueryBatch, or_observed: bool = False) -> Tensor:
    """The ``[1 + k, M]`` query positions and answers of a batch, on all links of ``index``.

    If ``or_observed`` is true, answers on the observed graph are included, even where a held-out link negates them.
    """
    if isinstance(batch.shape, QueryGraph):
        found = Join(index, batch).answers()
        if or_observed and has_negation(batch):
            found = distinct_columns(torch.cat([found, Join(index, batch, observed_only=True).answers()], dim=1))
        return torch.cat([batch.position[found[:1]], found[1:]])

    def solve(piece: QueryBatch) -> Tensor:
        algebra = SetAlgebra(index, piece)
        keys = walk(piece.shape, algebra)
        if or_observed and has_negation(piece):
            keys = algebra.unite(keys, walk(piece.shape, SetAlgebra(index, piece, observed_only=True)))
        return to_pairs(piece, keys, index.num_nodes)

    return torch.cat([pairs for _, pairs in in_pieces(batch, solve)], dim=1)


def has_negation(batch: QueryBatch) -> bool:
    """Whether more links can mean fewer answers."""
    if isinstance(batch.shape, QueryGraph):
        return any(case.negated for case in batch.shape.cases)
    return any(isinstance(node, Negation) for node in batch.shape.nodes())
