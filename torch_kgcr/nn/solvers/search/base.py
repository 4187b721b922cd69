"""Beam search with fuzzy logic over the scores of a link predictor."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.graph import Queries, QueryBatch, QuerySet
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.edges import check_ids, sizes_of, to_data, turned_forward
from torch_kgcr.graph.query_set import pairs_of
from torch_kgcr.graph.sparse import expand_in_pieces
from torch_kgcr.memory import block_rows, chunks, fitting
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.adapt import as_scorer, check_sizes, scorer_for, sizes_known, unwrapped
from torch_kgcr.nn.predictors.protocol import Predictor, Scorer
from torch_kgcr.nn.solvers.protocol import Link, Solver
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.explanation import Account, RankedAnswer, accounts
from torch_kgcr.nn.solvers.search.fuzzy import T_NORMS, FuzzyAlgebra, Hop, values_in_step
from torch_kgcr.nn.solvers.search.groundings import GroundingSearch, searches_at_once
from torch_kgcr.query.shapes import last_hops, positive_hops
from torch_kgcr.symbolic.exact import batch_answers
from torch_kgcr.symbolic.join import take

BEAMS = (8, 32, 128)


class BeamSearch(Solver):
    """Answers queries by combining a link predictor's scores with fuzzy logic. Its scores run from 0 to 1.

    ``solver(queries)`` is differentiable in the model's parameters. Call it under ``torch.no_grad()`` otherwise:
    a gradient keeps every scored row in memory.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes. One that reads the graph is bound to ``observed``.
        observed: The links that the solver may know.
        t_norm: ``"product"`` or ``"min"``. A union takes its dual.
        num_relations: The number of relations, to check the model against. By default, the graph's if it has one.

    Attributes:
        rows_scored: How many ``(head, relation)`` rows the model has scored so far.
        domains: If it is set, the entities' types rule out links. :func:`~torch_kgcr.ask` sets it.
    """

    learns, has_truth_values = False, True
    domains: Domains | None = None
    sums_groundings = False  # Whether an answer's score has more in it than its best grounding.
    buffers_per_hop = 5  # The [B, N] tensors that are alive at once.

    def __init__(self, model: Predictor, observed: Data | None, t_norm: str, num_relations: int | None) -> None:
        if t_norm not in T_NORMS:
            raise unknown("t-norm", t_norm, T_NORMS)
        nodes, relations = sizes_known(model)
        if observed is not None:
            nodes, counted = sizes_of(observed)
            relations = num_relations or getattr(observed, "num_relations", relations or counted)
        if nodes is None or relations is None:
            raise InputError(f"{type(model).__name__} reads the graph; give the solver the observed links")
        check_sizes(model, nodes, relations)
        super().__init__(nodes, relations, observed)
        self.model, self.t_norm, self.rows_scored = model, t_norm, 0
        self.at_anchors = True
        self.observed.to(device_of(model, self.observed.device))
        self._highest: Tensor | None = None

    @property
    def scorer(self) -> Scorer:
        """The model as a scorer, bound to the observed links if it reads the graph."""
        if self._cached:
            return self._cached[0]
        if self.is_bound and hasattr(unwrapped(self.model), "bind"):
            return scorer_for(self.model, self.observed.data())
        return as_scorer(self.model)

    @property
    def predictor(self) -> Predictor:
        """The link predictor that it was given, which another search can use too."""
        return self.model

    def _prepared(self) -> Scorer:
        return self.scorer

    def __init_subclass__(cls) -> None:
        """A subclass that writes its own ``score_batch`` gets one type at a time, so that this is called."""
        if "score_batch" in vars(cls):
            cls.score_batches = vars(cls).get("score_batches", Solver.score_batches)  # type: ignore[method-assign]

    def score_batch(self, batch: QueryBatch) -> Tensor:
        return BeamSearch.score_batches(self, [batch])[0]

    def score_batches(self, batches: Sequence[QueryBatch]) -> list[Tensor]:
        values = values_in_step(self, batches)
        self.check_scores()
        return values

    def score_graphs(self, batch: QueryBatch) -> Tensor:
        """Scores query graphs by a search over their groundings. See :meth:`best`.

        Args:
            batch: ``B`` queries with ``k`` answer variables.

        Returns:
            ``[B, k, num_nodes]``: each entity's score over the tuples that have it, and 0 if the search met none.
        """
        parts = chunks(len(batch), searches_at_once(self._graph_beam, self.num_nodes, self.observed.device))
        return torch.cat([self._searched(batch[rows], rules_out=False).marginals() for rows in parts])

    @property
    def _graph_beam(self) -> int:
        return getattr(self, "beam", None) or 64

    def _searched(self, batch: QueryBatch, rules_out: bool = True) -> GroundingSearch:
        with self.caching():
            search = GroundingSearch(self, batch, self._graph_beam, rules_out)
        self.check_scores()
        return search

    def check_scores(self) -> None:
        """Ends a search, and refuses it if the model gave a NaN, which a beam would drop unseen."""
        highest, self._highest, self.at_anchors = self._highest, None, True
        if highest is not None and highest.isnan():
            raise InputError("the model gave a NaN score; its training may have diverged")

    def kind_of(self, hop: Hop) -> Hashable:
        """Returns what :meth:`project` reads of a ``hop`` beyond its relations. Hops of one kind are made as one."""
        return hop.query_type, hop.column

    def queries_at_once(self, batch: QueryBatch) -> int:
        leaves = sum(not node.children for node in batch.shape.nodes())
        return fitting(4 * self.num_nodes * (self.buffers_per_hop + 1) * leaves, self.observed.device)

    def truth(self, scores: Tensor) -> Tensor:
        return scores

    def logits(self, scores: Tensor) -> Tensor:
        return (scores + 1e-20).log()

    def loss(self, queries: QuerySet) -> Tensor:
        """As in :class:`Solver`, but the observed links by which a last hop reaches an answer are hidden.

        A training query's answers are all observed, so a search that remembers links would have nothing to learn.
        """
        assert queries.hard is not None
        if not self.is_bound:
            return super().loss(queries)
        index, hidden = self.observed, torch.zeros_like(self.observed.held_out)
        for batch in queries.batches:
            row, answer = pairs_of(queries.hard, batch.position)
            for column in set(last_hops(batch.shape)) & set(positive_hops(batch.shape)):
                rel_type = batch.rel_type(self.num_relations)[row, column]
                pair, head = index.lookup(answer, index.invert(rel_type))
                links = turned_forward(torch.stack([head, rel_type[pair], answer[pair]]), self.num_relations)
                hidden.index_fill_(0, index.locate(*links)[0], True)
        links = index.triples()
        rest = to_data(links[:, ~hidden & (links[1] < self.num_relations)], self.num_nodes, self.num_relations)
        return Solver.loss(self.bind(rest), queries)

    @torch.no_grad()
    def explain(self, query: Queries, answers: Iterable[int] | Tensor) -> list[list[Link]]:
        """The reasons for some answers of one query.

        Args:
            query: The query, by id.
            answers: The entities to explain or, with several answer variables, the tuples.

        Returns:
            For each answer, the links of its best grounding, from the anchors on. Every branch of a union is there,
            and so is the best grounding of each negated branch. For a solver that takes the maximum over groundings,
            the links' scores recombine to the answer's.
        """
        return [account.links for account in self._accounts(query, answers, sums=False)]

    @torch.no_grad()
    def account(self, query: Queries, answers: Iterable[int] | Tensor) -> list[Account]:
        """Returns the ``links`` of :meth:`explain` for a ``query`` and its ``answers``, with what they are worth."""
        return self._accounts(query, answers, self.sums_groundings)

    @torch.no_grad()
    def best(
        self, query: Queries, top: int = 10, known: bool = False, keep: Callable[[tuple[int, ...]], bool] | None = None
    ) -> list[RankedAnswer]:
        """The best answers of one query, with their reasons.

        A query graph's variables are bound one at a time. At each, the model scores the rows of the ``beam`` best
        partial groundings, and observed links are followed from 64 times as many. A solver without a beam has 64.
        No table of all tuples is held.

        Args:
            query: The query, by id.
            top: The most answers to give.
            known: Whether to include the answers that the observed links alone give.
            keep: A test that the entities of an answer must pass.

        Returns:
            For each answer, from the best on: its ``entities``, its ``score``, and an ``account`` with its ``links``.

        Example:
            >>> from torch_kgcr import parse_query, read_graph, train
            >>> from torch_kgcr.nn import CalibratedCQD
            >>> kg = read_graph("umls")
            >>> solver = CalibratedCQD(train(kg, "n3", hidden_channels=16, epochs=1), kg.train)
            >>> query = parse_query("SELECT ?drug ?disease { :virus :causes ?disease . ?drug :treats ?disease }")
            >>> (found,) = solver.best(kg.encode([query]), top=1)
            >>> len(found.entities), len(found.account.links)
            (2, 2)
        """
        require_positive(top=top)
        if (batch := self._only(query)).shape.is_tree:
            value = self(QuerySet([batch]))[0]
            value = value if known else value.index_fill(0, batch_answers(self.observed, batch)[1], 0)
            tuples = torch.arange(self.num_nodes, device=value.device)[:, None]
        else:
            search = self._searched(batch)
            found = search.tuples() if known else search.unknown(search.tuples())
            value, tuples = found["value"], torch.stack([found[own] for own in search.select], dim=1)
        order = value.argsort(descending=True, stable=True)[: int((value > 0).sum())]
        ranked = ((row, tuple(tuples[row].tolist())) for part in order.split(256) for row in part.tolist())
        chosen = dict(islice((pair for pair in ranked if keep is None or keep(pair[1])), min(top, len(order))))
        if batch.shape.is_tree:
            reasons = self.account(QuerySet([batch]), list(chosen))
        else:
            reasons = [search.account(take(found, order.new_tensor([row]))) for row in chosen]
        return list(map(RankedAnswer, chosen.values(), value[list(chosen)].tolist(), reasons))

    def _only(self, query: Queries) -> QueryBatch:
        if len(queries := self._checked(query)) != 1:
            raise InputError(f"this takes one query, got {len(queries)}")
        return queries.batches[0]

    def _accounts(self, query: Queries, answers: Iterable[Any] | Tensor, sums: bool) -> list[Account]:
        if not (batch := self._only(query)).shape.is_tree:
            search = self._searched(batch)
            found = search.tuples()
            tuples = torch.stack([found[own] for own in search.select], dim=1)
            rows = (take(found, (tuples == torch.as_tensor(one, device=tuples.device)).all(1)) for one in answers)
            return [search.account(row) if len(row["query"]) else Account([], 1.0, 0.0, 0) for row in rows]
        targets = torch.tensor([int(answer) for answer in answers], dtype=torch.long, device=self.observed.device)
        check_ids(targets, self.num_nodes, "entity")
        with self.caching():
            traced = accounts(FuzzyAlgebra(self, batch), targets, sums)
        self.check_scores()
        return traced

    def score_rows(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """``[B, num_nodes]``: the model's raw scores, in float32."""
        self.rows_scored += len(head_index)
        options = {"rerank": self.reranks} if isinstance(scorer := self.scorer, BoundFusion) else {}
        scores = scorer.as_logits(scorer.score_tails(head_index, rel_type, **options).float())
        highest = scores.detach().amax()
        self._highest = highest if self._highest is None else highest.maximum(self._highest)
        return scores

    @property
    def reranks(self) -> bool:
        """Whether a fusion reranks the rows of the hop at hand."""
        return self.at_anchors or getattr(unwrapped(self.model), "rerank_beams", True)

    @property
    def block_height(self) -> int:
        """How many rows are scored in one matmul."""
        return block_rows(self.num_nodes, self.observed.device, at_least=256)

    def negate(self, values: Tensor) -> Tensor:
        """The truth of a negated branch."""
        return 1 - values

    def observed_truth(self, hop: Hop) -> float:
        """The truth of an observed link."""
        return 1.0

    def follow_observed(self, out: Tensor, beam: Beam, hop: Hop) -> Tensor:
        """``[B, N]`` values, raised wherever an observed link that is worth 1 leads from the beam."""
        start, count = self.observed.span(beam.entity, hop.rel_type[beam.query])
        for pair, link in expand_in_pieces(start, count * (beam.value > 0)):
            out = raise_to(out, beam.query[pair], self.observed.tails[link], beam.value.index_select(0, pair))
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
    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, negated: bool) -> Tensor:
        """For explanations: the ``[B, T]`` predicted truth of the links from one query's whole beam to some tails."""


def softmax_(scores: Tensor) -> Tensor:
    """The softmax of each row, in place unless a gradient is wanted."""
    return scores.softmax(1) if scores.requires_grad else torch.softmax(scores, 1, out=scores)


def raise_to(values: Tensor, query: Tensor, entity: Tensor, at_least: Tensor) -> Tensor:
    """``[B, N]`` values with some entries raised to at least these, in place unless a gradient is wanted."""
    flat = values.view(-1)
    reduce = flat.scatter_reduce if torch.is_grad_enabled() else flat.scatter_reduce_
    return reduce(0, query * values.shape[1] + entity, at_least, "amax").view_as(values)
