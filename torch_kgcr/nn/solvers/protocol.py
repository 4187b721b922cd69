"""What every solver is: a module from queries to scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from torch_kgcr.errors import InputError
from torch_kgcr.graph import Queries, QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.edges import no_links, sizes_of
from torch_kgcr.graph.sparse import expand, pieces
from torch_kgcr.graph.syncs import positions
from torch_kgcr.memory import fitting
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.record import Record
from torch_kgcr.query import parse_shape

_FULL = 2**32


class Link(NamedTuple):
    """One link of a grounding, by id and in its relation's own direction.

    Attributes:
        head: The head.
        relation: The forward relation.
        tail: The tail.
        score: Its truth value to the solver.
        known: Whether it is observed.
        negated: Whether it is evidence against the answer, from a negated branch.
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
        inductive: As for a :class:`ReadsGraph`: whether :meth:`bind` takes other entities, or any graph.
        learns: Whether it is trained on queries. A search over a predictor's scores is not.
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
    inductive: ClassVar[str | None] = None
    learns: ClassVar[bool] = True
    has_truth_values: ClassVar[bool] = False
    record: Record | None = None
    observed: TripleIndex
    _cached: tuple[Any, ...] = ()  # In a tuple, a module is no child of this one.

    def __init__(self, num_nodes: int, num_relations: int, observed: Data | None = None) -> None:
        super().__init__()
        self.num_nodes, self.num_relations, self.is_bound = num_nodes, num_relations, observed is not None
        self.observed = self._indexed(no_links(num_nodes, num_relations, "cpu") if observed is None else observed)

    def _indexed(self, observed: Data) -> TripleIndex:
        if self.inductive:
            self.num_nodes, relations = sizes_of(observed)
            self.num_relations = relations if self.inductive == "all" else self.num_relations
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
        solver = sharing_parameters(self)
        index = solver._indexed(observed)
        solver.observed, solver.is_bound = index.to(device_of(self, index.device)), True
        solver._cached = ()
        return solver

    @abstractmethod
    def score_batch(self, batch: QueryBatch) -> Tensor:
        """Scores queries of one shape.

        Args:
            batch: ``B`` trees, on the solver's device and with ids that are in range.

        Returns:
            ``[B, num_nodes]`` scores. Higher is better, and a query's scores do not depend on the others.
        """

    def score_batches(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        """Returns :meth:`score_batch` of each of some ``batches``. Ours run their hops in step, to share work."""
        return [self.score_batch(batch) for batch in batches]

    def score_graphs(self, batch: QueryBatch) -> Tensor:
        """Scores query graphs of one shape. By default, each answer variable as the tree that the graph unrolls into.

        Args:
            batch: ``B`` queries with ``k`` answer variables.

        Returns:
            ``[B, k, num_nodes]`` scores.
        """
        return torch.stack(self.score_batches(batch.unrolled()), dim=1)

    @property
    def unrolls(self) -> bool:
        """Whether it knows trees only, and so has the default :meth:`score_graphs`."""
        return type(self).score_graphs is Solver.score_graphs

    def forward(self, queries: Queries) -> Tensor:
        """Scores every entity as an answer of each query.

        Args:
            queries: ``B`` queries by id, of any shapes: a :class:`~torch_kgcr.QuerySet`, or a list of trees.

        Returns:
            ``[B, num_nodes]`` scores, in the order of the queries. If some have ``k`` answer variables, it is
            ``[B, k, num_nodes]``, with zeros for the variables that a query lacks.
        """
        queries, scores = self._checked(queries), None
        with self.caching():
            for group in self.groups(queries):
                made = self.score_batches(group) if group[0].shape.is_tree else [self.score_graphs(*group)]
                for batch, values in zip(group, made, strict=True):
                    if scores is None:
                        new = values.new_empty if queries.arity == 1 else values.new_zeros
                        scores = new(len(queries), queries.arity, self.num_nodes)
                    scores[:, : batch.shape.arity].index_copy_(
                        0, batch.position, values.reshape(len(batch), -1, self.num_nodes)
                    )
        return torch.empty(0, self.num_nodes, device=self.observed.device) if scores is None else scores.squeeze(1)

    def groups(self, queries: QuerySet) -> Iterator[list[QueryBatch]]:
        """Yields ``queries`` in groups of batches that fit the memory budget together."""

        def at_once(batch: QueryBatch) -> int:
            trees = [batch] * batch.shape.arity if batch.shape.is_tree or not self.unrolls else batch[:0].unrolled()
            return max(1, min(map(self.queries_at_once, trees)) // len(trees))

        return similar_groups(queries.batches, at_once)

    def queries_at_once(self, batch: QueryBatch) -> int:
        """Returns how many queries of the shape of ``batch`` fit the memory budget together."""
        return fitting(4 * 8 * self.num_nodes, self.observed.device)

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Returns a context in which the parameters must not change, so that calls can share work."""
        outer, self._cached = self._cached, (self._prepared(),)
        try:
            yield
        finally:
            self._cached = outer

    def _prepared(self) -> Any:
        """What :meth:`caching` keeps, such as a network that is bound to the observed links."""

    def logits(self, scores: Tensor) -> Tensor:
        """Returns ``[B, num_nodes]`` ``scores`` on the scale that a softmax takes, for training."""
        return scores

    def truth(self, scores: Tensor) -> Tensor:
        """Returns ``[B, num_nodes]`` ``scores`` from 0 to 1: its truth values or, without any, their softmax."""
        return self.logits(scores).double().softmax(1)

    def loss(self, queries: QuerySet) -> Tensor:
        """What training minimises. By default, the mean cross-entropy of a query's answers among all entities.

        Args:
            queries: ``B`` training queries. Each has some answers, and all are in ``queries.hard``, sorted.

        Returns:
            The ``[B]`` loss of each.
        """
        assert queries.hard is not None
        row, answer = queries.hard
        losses = -self.logits(self(QuerySet(queries.batches))).log_softmax(1)[row, answer]
        return scatter(losses, row, dim_size=len(queries), reduce="mean")

    def query_weights(self, num_answers: Tensor) -> Tensor:
        """Returns the weights in a step's mean loss of ``[B]`` queries that have ``num_answers``. By default, 1."""
        return torch.ones_like(num_answers, dtype=torch.float32)

    def score_tails(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the scores of the ``1p`` queries of ``head_index`` and ``rel_type``, as a link predictor does."""
        batch = QueryBatch.directed(parse_shape("1p"), head_index[:, None], rel_type[:, None], self.num_relations)
        return self(QuerySet([batch]))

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


def similar_groups(batches: Sequence[QueryBatch], at_once: Callable[[QueryBatch], int]) -> Iterator[list[QueryBatch]]:
    """Groups of queries of any shapes, in which ``at_once(batch)`` queries of that batch would fill one.

    Queries with the same relations need much of the same work, so they go in order of those, the last hop first.
    A batch of query graphs shares no group.
    """
    for batch in (batch for batch in batches if not batch.shape.is_tree):
        yield from _groups([batch], at_once)
    if trees := [batch for batch in batches if batch.shape.is_tree]:
        yield from _groups(trees, at_once)


def _groups(batches: Sequence[QueryBatch], at_once: Callable[[QueryBatch], int]) -> Iterator[list[QueryBatch]]:
    costs = [max(1, _FULL // at_once(batch)) for batch in batches]
    if sum(cost * len(batch) for cost, batch in zip(costs, batches, strict=True)) <= _FULL:
        if together := [batch for batch in batches if len(batch)]:
            yield together
        return
    width = max(batch.relations.shape[1] for batch in batches)
    hops = torch.cat([F.pad(2 * b.relations + b.inverse, (width - b.relations.shape[1], 0), value=-1) for b in batches])
    order = torch.arange(len(hops), device=hops.device)
    for column in hops.T:
        order = order[column[order].argsort(stable=True)]
    sizes = order.new_tensor(list(map(len, batches)))
    owner, row = (ids[order] for ids in expand(torch.zeros_like(sizes), sizes))
    for part in pieces(order.new_tensor(costs)[owner], _FULL + 1):
        rows = (row[part][own] for own in positions(*(owner[part] == i for i in range(len(batches)))))
        yield [batch[own] for batch, own in zip(batches, rows, strict=True) if len(own)]
