"""The Fusion model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.edges import sizes_of
from torch_kgcr.graph.sparse import expand
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.modes import device_of
from torch_kgcr.nn.predictors.adapt import as_scorer, check_sizes, scorer_for, sizes_known, unwrapped
from torch_kgcr.nn.predictors.fusion.calibration import Calibration, GraphStatistics
from torch_kgcr.nn.predictors.fusion.reranker import Reranker
from torch_kgcr.nn.predictors.fusion.shortlist import BY_RULES, BY_SCORE, Shortlist, shortlist
from torch_kgcr.nn.predictors.fusion.vectors import Vectors
from torch_kgcr.nn.predictors.protocol import BoundScorer, Factors, Predictor, Scorer, indexed
from torch_kgcr.nn.predictors.reasons import Reason
from torch_kgcr.nn.predictors.rules.rules import BoundRules, Rules
from torch_kgcr.nn.predictors.rules.table import resize_on_load
from torch_kgcr.nn.registry import register
from torch_kgcr.nn.row_cache import RowCache


@register("fusion")
class Fusion(Module, Scorer):
    r"""A link predictor, rules and counts in one calibrated probability.

    A :class:`Calibration` gives every tail a logit from the predictor's score and from counts. Its 96 best tails, and
    the 32 best of the rest by :class:`Rules`, are then corrected by a small network that also sees the rules'
    confidences and, for a factorisation, the inverse link's score and cosines between the entities.

    A score is the log-odds that a link is missing from the graph, if one link in ten is. An observed link scores just
    above the best other tail of its row. A new fusion ranks as its predictor does, until
    :func:`~torch_kgcr.training.fit_fusion` fits it. The predictor's own attributes, such as ``node_emb``, can be read
    through the fusion, and the regularisers and the composite view see its factors.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        train: The links that it reads, until :meth:`bind` gives it others.
        max_length: The most atoms in a rule. By default as in :func:`~torch_kgcr.training.mine_rules`, or 2 where an
            entity has links to a tenth of all.
        rerank_beams: Whether a solver runs the rules and the network on the rows of a beam, and not only on those of
            anchors. That makes a row about three times as slow, and gains more than a wider beam does.

    Attributes:
        model: The predictor.
        rules: The rules.
        trust: From 0 to 1, how far the ranking has moved from the predictor's, as validation links bore out.
        fitted_on: The ``[3, E]`` validation links that it was fitted on, if any. It cannot be measured on those.

    Example:
        >>> from torch_geometric.nn import DistMult
        >>> from torch_kgcr import read_graph
        >>> kg = read_graph("umls")
        >>> fusion = Fusion(DistMult(kg.num_nodes, kg.num_relations, 8), kg.train)
        >>> fusion.probabilities(torch.tensor([0]), torch.tensor([1])).shape
        torch.Size([1, 135])
    """

    trust: Tensor
    fitted_on: Tensor

    def __init__(self, model: Predictor, train: Data, max_length: int | None = None, rerank_beams: bool = True) -> None:
        super().__init__()
        nodes, relations = sizes_of(train, num_relations=getattr(train, "num_relations", sizes_known(model)[1]))
        check_sizes(model, nodes, relations)
        self.model: Any = unwrapped(model)
        self.num_relations, self.max_length, self.rerank_beams = relations, max_length, rerank_beams is not False
        self.inductive = "but constants" if getattr(self.model, "inductive", None) else None
        self.num_nodes = None if self.inductive else nodes  # type: ignore[assignment]
        with device_of(model, train.edge_index.device):
            self.rules, self.calibration = Rules(relations, max_length or 3), Calibration(relations)
            self.reranker = Reranker(relations)
            self.register_buffer("trust", torch.zeros(()))
            self.register_buffer("fitted_on", torch.empty(3, 0, dtype=torch.long))
        self.observed = indexed(self, train)
        self.register_load_state_dict_pre_hook(resize_on_load)
        self._kept: list[BoundFusion] | None = None

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "model":
                raise
            if name in ("test", "reset_parameters"):
                raise AttributeError(f"a Fusion has no {name}; its predictor's is fusion.model.{name}") from None
            return getattr(self.model, name)

    @property
    def view(self) -> str:  # type: ignore[override]
        """The predictor's."""
        return self._inner().view

    def _inner(self) -> Scorer:
        return as_scorer(self.model, self.observed.data() if hasattr(self.model, "bind") else None)

    def bind(self, observed: Data) -> BoundFusion:
        """Returns the scorer that reads the links ``observed``."""
        check_sizes(self, sizes_of(observed)[0], None)
        return self.bound(indexed(self, observed))

    def bound(self, index: TripleIndex | None = None) -> BoundFusion:
        """Returns the scorer that reads an ``index``, or else ``train``."""
        index = self.observed if index is None else index
        if self._kept is None or torch.is_grad_enabled():
            return BoundFusion(self, index)
        for scorer in self._kept:
            if all(map(torch.equal, scorer.observed.buffers(), index.buffers())):
                return scorer
        self._kept.append(BoundFusion(self, index))
        return self._kept[-1]

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Returns a context in which the parameters must not change, so that a row is reranked only once."""
        outer, self._kept = self._kept, self._kept or []
        try:
            yield
        finally:
            self._kept = outer

    def score_tails(self, head_index: Tensor, rel_type: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Returns the log-odds of all tails or of some ``candidates``, for ``head_index`` and ``rel_type``."""
        scores = self.bound().score_tails(head_index, rel_type)
        return scores if candidates is None else scores[:, candidates]

    def probabilities(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns the same as probabilities, for ``head_index`` and ``rel_type``. An observed link has 0."""
        return self.bound().probabilities(head_index, rel_type)

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Returns the log-odds of the triples of ``head_index``, ``rel_type`` and ``tail_index``, which broadcast."""
        scorer, (head, rel, tail) = self.bound(), torch.broadcast_tensors(head_index, rel_type, tail_index)
        keys, row = self.observed.key(head, rel).unique(return_inverse=True)
        scores = torch.zeros_like(row, dtype=torch.float32)
        for part in chunks(len(keys), fitting(16 * scorer.num_nodes, keys.device)):
            own = (row >= part.start) & (row < part.stop)
            scores[own] = scorer.score_tails(*self.observed.split_key(keys[part]))[row[own] - part.start, tail[own]]
        return scores

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """Returns the ``top`` rules that predict the link of ``head``, ``relation`` and ``tail``, with groundings."""
        return self.bound().reasons(head, relation, tail, top)

    def factors(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Factors:
        return self._inner().factors(head_index, rel_type, tail_index)

    def translate(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self._inner().translate(head_index, rel_type)

    def prototype_scores(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        return self._inner().prototype_scores(head_index, rel_type)


class BoundFusion(BoundScorer):
    """A :class:`Fusion` on one graph. Without a gradient, it remembers the rows that it has reranked."""

    def __init__(self, model: Fusion, observed: TripleIndex) -> None:
        super().__init__(model, observed)
        reads = hasattr(model.model, "bind")
        self.scorer = scorer_for(model.model, observed.data()) if reads else as_scorer(model.model)
        self.statistics = GraphStatistics(observed)
        self.view = self.scorer.view
        for name in ("factors", "translate", "prototype_scores"):
            setattr(self, name, getattr(self.scorer, name))

    @cached_property
    def evidence(self) -> tuple[BoundRules, Vectors]:
        """The bound rules and the entities' vectors. Many uses rerank nothing, so these are made late."""
        return BoundRules(self.model.rules, self.observed), Vectors(self.scorer, self.observed)

    @property
    def rows_at_once(self) -> int:
        return min(self.evidence[0].rows_at_once, fitting(48 * self.num_nodes, self.observed.device))

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """See :meth:`Fusion.reasons`."""
        return self.evidence[0].reasons(head, relation, tail, top)

    def shortlisted(self, head: Tensor, rel: Tensor, scores: Tensor | None = None) -> tuple[Shortlist, Tensor]:
        """The shortlist of some rows, and the calibration's ``[B, N]`` logits. It takes over the raw ``scores``."""
        links = self.statistics.features(self._scores(head, rel) if scores is None else scores, head, rel)
        logits = self.model.calibration.logits(links._replace(scores=links.scores.clone()), head, rel)
        rules, vectors = self.evidence
        return shortlist(vectors, rules, head, rel, links, logits), logits

    def _scores(self, head: Tensor, rel: Tensor) -> Tensor:
        scores = self.scorer.score_tails(head, rel).float()
        if len(scores) and scores.detach().amax().isnan():
            raise InputError("the model gave a NaN score; its training may have diverged")
        return scores

    def logits(self, head: Tensor, rel: Tensor, rerank: bool) -> Tensor:
        """``[B, N]`` log-odds, with minus infinity for observed links. Without ``rerank``, the calibration's alone."""
        if torch.is_grad_enabled() or not rerank:
            return self._logits(head, rel, rerank, None)
        if isinstance(memory := self._memory, RowCache):
            return self._logits(head, rel, rerank, memory)
        keys = self.observed.key(head, rel)
        if (new := memory[keys, 0].isnan()).any():
            memory[keys[new]] = self._logits(head[new], rel[new], rerank, None)
        return memory[keys]

    @cached_property
    def _memory(self) -> RowCache | Tensor:
        """Room for the corrections of rows or, on a tiny graph, for whole rows, which are NaN until they are known."""
        rows, device = 2 * self.num_relations * self.num_nodes, self.observed.device
        if rows * self.num_nodes <= min(2**22, fitting(16, device)):
            return self.model.trust.float().new_full((rows, self.num_nodes), torch.nan)
        return RowCache(min(2 * rows * (BY_SCORE + BY_RULES), fitting(4 * 12, device)), device)

    def _logits(self, head: Tensor, rel: Tensor, rerank: bool, cache: RowCache | None) -> Tensor:
        scores, spots, corrections = self._scores(head, rel), [], []
        todo = torch.arange(len(head) if rerank and self.model.trust > 0 else 0, device=head.device)
        if cache is not None and len(todo):
            found, start, count = cache.lookup(self.observed.key(head, rel))
            row, entry = expand(start, count)
            spots, corrections = [todo[found][row] * self.num_nodes + cache.columns[entry]], [cache.values[entry]]
            todo = todo[~found]
        for rows in todo.split(self.rows_at_once) if len(todo) else ():
            listed, _ = self.shortlisted(head[rows], rel[rows], scores[rows])
            spots.append((rows[:, None] * self.num_nodes + listed.tail).flatten())
            corrections.append(self.model.trust * self.model.reranker(listed.features, rel[rows]).flatten())
        if cache is not None and len(todo):
            keys, count = self.observed.key(head[todo], rel[todo]), torch.full_like(todo, listed.tail.shape[1])
            cache.store(keys, count, torch.cat(spots[1:]) % self.num_nodes, torch.cat(corrections[1:]))
        logits = self.model.calibration.logits(self.statistics.features(scores, head, rel), head, rel)
        if spots:
            logits.view(-1).index_add_(0, torch.cat(spots), torch.cat(corrections).float())
        return logits

    def probabilities(self, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """See :meth:`Fusion.probabilities`."""
        return self.logits(head_index, rel_type, rerank=True).sigmoid_()

    def score_tails(self, head_index: Tensor, rel_type: Tensor, rerank: bool = True) -> Tensor:
        logits, known = self.logits(head_index, rel_type, rerank), self.observed.lookup(head_index, rel_type)
        return logits.index_put_(known, F.softplus(logits.detach().amax(1))[known[0]] + 1e-3)
