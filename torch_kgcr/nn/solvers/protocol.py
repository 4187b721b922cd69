"""What every solver is: a module from queries to scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import Queries, QueryBatch, QuerySet, TripleIndex, to_data
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.record import Record


class Link(NamedTuple):
    """One link of a grounding, by id and in its relation's own direction.

    Attributes:
        head: The head.
        relation: The forward relation.
        tail: The tail.
        score: Its truth value to the solver.
        known: Whether it is observed.
        negated: Whether it speaks against the answer, from a negated branch.
    """

    head: int
    relation: int
    tail: int
    score: float
    known: bool
    negated: bool = False


class Solver(Module, ABC):
    """A module from queries to scores. :class:`BeamSearch` is one kind, and a network trained on queries another.

    A subclass writes :meth:`score_batch`, and keeps all that it fits in parameters or buffers. If it reads the graph,
    it reads ``self.observed``. A solver that was given no links is bound to those of the task when it is evaluated.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations, without inverses.
        observed: The links that the solver may know.

    Attributes:
        observed: Those links, as a :class:`~torch_kgcr.TripleIndex`.
        is_bound: Whether it was given any.
        record: What it was trained on, if it was.
        grid: The values that :func:`~torch_kgcr.training.tune_solver` tries for each setting.

    Example:
        >>> from torch_kgcr import evaluate_queries, read_graph, sample_queries
        >>> class Degree(Solver):
        ...     def score_batch(self, batch):
        ...         return self.observed.tails.bincount(minlength=self.num_nodes).float().expand(len(batch), -1)
        >>> kg = read_graph("umls")
        >>> results = evaluate_queries(Degree(kg.num_nodes, kg.num_relations), sample_queries(kg, ["2i"], 50), kg)
        >>> 0.1 < results.mean() < 0.5
        True
    """

    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    record: Record | None = None
    observed: TripleIndex

    def __init__(self, num_nodes: int, num_relations: int, observed: Data | None = None) -> None:
        super().__init__()
        self.num_nodes, self.num_relations, self.is_bound = num_nodes, num_relations, observed is not None
        none = torch.empty(3, 0, dtype=torch.long, device="cpu")
        self.observed = self._indexed(to_data(none, num_nodes, num_relations) if observed is None else observed)

    def _indexed(self, observed: Data) -> TripleIndex:
        if observed.num_nodes != self.num_nodes or getattr(observed, "num_relations", None) not in (
            None,
            self.num_relations,
        ):
            raise InputError(
                f"the solver is from another graph, of {self.num_nodes:,} entities and {self.num_relations:,} relations"
            )
        return TripleIndex(observed, num_relations=self.num_relations)

    def bind(self, observed: Data) -> Self:
        """This solver on other links.

        Args:
            observed: The links that it may know, in place of any that it has.

        Returns:
            A solver with the same settings, which shares all that this one has fitted.
        """
        solver, index = sharing_parameters(self), self._indexed(observed)
        solver.observed, solver.is_bound = index.to(device_of(self, index.device)), True
        return solver

    @abstractmethod
    def score_batch(self, batch: QueryBatch) -> Tensor:
        """Scores queries of one shape.

        Args:
            batch: ``B`` queries, on the solver's device and with ids that are in range.

        Returns:
            ``[B, num_nodes]`` scores. Higher is better, and a query's scores do not depend on the others.
        """

    def forward(self, queries: Queries) -> Tensor:
        """Scores every entity as an answer of each query.

        Args:
            queries: ``B`` queries by id, of any shapes: a :class:`~torch_kgcr.QuerySet`, or a list of trees.

        Returns:
            ``[B, num_nodes]`` scores, in the order of the queries.
        """
        queries, scores = self._checked(queries), None
        with self.caching():
            for batch in queries.batches:
                # Queries with the same relations need much of the same work, so they go through together.
                batch = batch[similar_together(batch)]
                for rows in chunks(len(batch), self.queries_at_once(batch)):
                    values = self.score_batch(batch[rows])
                    if scores is None:
                        scores = values.new_empty(len(queries), self.num_nodes)
                    scores.index_copy_(0, batch.position[rows], values)
        return torch.empty(0, self.num_nodes, device=self.observed.device) if scores is None else scores

    def queries_at_once(self, batch: QueryBatch) -> int:
        """Returns how many queries of the shape of ``batch`` fit the memory budget together."""
        return fitting(4 * 8 * self.num_nodes)

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Returns a context in which the parameters must not change, so that calls can share work."""
        yield

    def logits(self, scores: Tensor) -> Tensor:
        """Returns ``[B, num_nodes]`` ``scores`` on the scale that a softmax takes, for training."""
        return scores

    def explain(self, query: Queries, answers: Iterable[int] | Tensor) -> list[list[Link]]:
        """The reasons for some answers of one query.

        Args:
            query: The query, by id.
            answers: The entities to explain.

        Returns:
            For each answer, the links of its best grounding. They are none for a solver that has no groundings.
        """
        return [[] for _ in answers]

    def _checked(self, queries: Queries) -> QuerySet:
        return QuerySet.of(queries).to(self.observed.device).check(self.num_nodes, self.num_relations)


def similar_together(batch: QueryBatch) -> Tensor:
    """An order of the queries by their relations, the last hop first."""
    order = torch.arange(len(batch), device=batch.position.device)
    for column in (2 * batch.relations + batch.inverse).T:
        order = order[column[order].argsort(stable=True)]
    return order
