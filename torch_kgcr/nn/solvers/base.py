"""What the solvers share: batching, fuzzy logic and access to the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.graph import Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.edges import check_ids, sizes_of
from torch_kgcr.graph.sparse import unrolled
from torch_kgcr.memory import chunks, fitting, tile_rows
from torch_kgcr.nn.kge.adapt import as_scorer, scorer_for
from torch_kgcr.nn.kge.scorer import Scorer, device_of
from torch_kgcr.nn.solvers.beam import Beam
from torch_kgcr.nn.solvers.explanation import Link, best_groundings
from torch_kgcr.nn.solvers.fuzzy import T_NORMS, FuzzyAlgebra, Hop
from torch_kgcr.query import walk


class Solver(Module, ABC):
    """Answers queries by combining a link predictor's scores with fuzzy logic.

    ``solver(queries)`` is differentiable in the model's parameters. Call it under ``torch.no_grad()`` otherwise:
    a gradient keeps every scored row in memory.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        observed: The links that the solver may know.
        t_norm: ``"product"`` or ``"min"``. A union takes its dual.
        num_relations: The number of relations, to check the model against. By default, the graph's if it has one.

    Attributes:
        rows_scored: How many rows the model has scored so far.
    """

    buffers_per_hop = 5  # The [B, N] tensors that are alive at once.

    def __init__(self, model: Any, observed: Data | None, t_norm: str, num_relations: int | None) -> None:
        super().__init__()
        if t_norm not in T_NORMS:
            raise unknown("t-norm", t_norm, T_NORMS)
        self.model, self.t_norm, self.rows_scored = model, t_norm, 0
        self._highest = torch.zeros(())
        self.num_nodes, self.num_relations = self.scorer.num_nodes, self.scorer.num_relations
        if observed is None:
            none = torch.empty(0, dtype=torch.long)
            observed = Data(edge_index=none.view(2, 0), edge_type=none, num_nodes=self.num_nodes)
        index = TripleIndex(
            observed, num_relations=num_relations or getattr(observed, "num_relations", self.num_relations)
        )
        scorer_for(model, sizes_of(observed)[0], index.num_relations)
        self.observed = index.to(device_of(model, index.device))

    @property
    def scorer(self) -> Scorer:
        """The model, as a scorer."""
        return as_scorer(self.model)

    def forward(self, queries: Queries) -> Tensor:
        """``[B, num_nodes]``: how true it is, from 0 to 1, that each entity answers each query."""
        queries = self._checked(queries)
        scores, self._highest = None, torch.zeros(())
        for batch in queries.batches:
            # Queries with the same relations need many of the same rows, so they go through together.
            batch = batch[similar_together(batch)]
            for rows in chunks(len(batch), self.queries_at_once(batch)):
                algebra = FuzzyAlgebra(self, batch[rows])
                values = algebra.dense(walk(batch.shape, algebra))
                if scores is None:
                    scores = values.new_empty(len(queries), self.num_nodes)
                scores.index_copy_(0, batch.position[rows], values)
        if self._highest.isnan():
            raise InputError("the model gave a NaN score; its training may have diverged")
        return torch.empty(0, self.num_nodes, device=self.observed.device) if scores is None else scores

    def queries_at_once(self, batch: QueryBatch) -> int:
        """How many of these queries fit the memory budget together."""
        return fitting(4 * self.num_nodes * (self.buffers_per_hop + len(batch.anchors.T).bit_length()))

    @torch.no_grad()
    def explain(self, query: Queries, answers: Iterable[int] | Tensor) -> list[list[Link]]:
        """For each answer of one query, the links of its best grounding, from the anchors on.

        Every branch of a union is there, and so is the best grounding of each negated branch. For a solver that takes
        the maximum over groundings, the links' scores recombine to the answer's.
        """
        queries = self._checked(query)
        if len(queries) != 1:
            raise InputError(f"explain takes one query, got {len(queries)}")
        targets = torch.tensor([int(answer) for answer in answers], dtype=torch.long, device=self.observed.device)
        check_ids(targets, self.num_nodes, "entity")
        return best_groundings(FuzzyAlgebra(self, queries.batches[0]), targets)

    def _checked(self, queries: Queries) -> QuerySet:
        return QuerySet.of(queries).to(self.observed.device).check(self.num_nodes, self.num_relations)

    def score_rows(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, num_nodes]``: the model's raw scores, in float32."""
        self.rows_scored += len(head_index)
        scores = self.scorer.score_tails(head_index, rel_type).float()
        self._highest = scores.detach().amax().maximum(self._highest)  # A beam would drop a NaN unseen.
        return scores

    @property
    def tile_height(self) -> int:
        """How many rows are scored in one matmul."""
        return tile_rows(self.num_nodes, self.observed.device.type, at_least=384)

    def negate(self, values: Tensor) -> Tensor:
        """The truth of a negated branch."""
        return 1 - values

    def observed_truth(self, hop: Hop) -> float:
        """The truth of an observed link."""
        return 1.0

    def follow_observed(self, out: Tensor, beam: Beam, hop: Hop) -> Tensor:
        """``[B, N]`` values, raised wherever an observed link that is worth 1 leads from the beam."""
        for pair, link in unrolled(*self.observed.span(beam.entity, hop.rel_type[beam.query])):
            out = raise_to(out, beam.query[pair], self.observed.tails[link], beam.value[pair])
        return out

    def followed(self, values: Tensor, beam: Beam) -> Tensor:
        """``[B, N]``: the values of the entities whose observed links count, and 0 elsewhere."""
        return torch.zeros_like(values).index_put_((beam.query, beam.entity), beam.value)

    @abstractmethod
    def select(self, values: Tensor) -> Beam:
        """The entities of ``[B, N]`` values whose rows the model scores."""

    @abstractmethod
    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor:
        """``[B, N]``: the values after a hop. A beam as ``source`` is one anchor for each query."""

    @abstractmethod
    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """For explanations: the ``[B, T]`` predicted truth of the links from one query's whole beam to some tails."""


def similar_together(batch: QueryBatch) -> Tensor:
    """An order of the queries by their relations, the last hop first."""
    order = torch.arange(len(batch), device=batch.position.device)
    for column in (2 * batch.relations + batch.inverse).T:
        order = order[column[order].argsort(stable=True)]
    return order


def softmax_(scores: Tensor) -> Tensor:
    """The softmax of each row, in place unless a gradient is wanted."""
    return scores.softmax(1) if scores.requires_grad else torch.softmax(scores, 1, out=scores)


def raise_to(values: Tensor, query: Tensor, entity: Tensor, at_least: Tensor) -> Tensor:
    """``[B, N]`` values with some entries raised to at least these, in place unless a gradient is wanted."""
    flat = values.view(-1)
    reduce = flat.scatter_reduce if torch.is_grad_enabled() else flat.scatter_reduce_
    return reduce(0, query * values.shape[1] + entity, at_least, "amax").view_as(values)
