"""A fusion on one graph: the log-odds of rows, and the probabilities of links."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.graph.edges import with_inverses
from torch_kgcr.graph.prior import MISSING
from torch_kgcr.graph.sparse import expand, offsets
from torch_kgcr.memory import block_rows, chunks, fitting
from torch_kgcr.nn.binding import sharing_parameters
from torch_kgcr.nn.fusion.calibrator import UNLIMITED
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource
from torch_kgcr.nn.fusion.evidence.vectors import entity_table
from torch_kgcr.nn.fusion.first_stage import GraphStatistics
from torch_kgcr.nn.fusion.shortlist import SHORTLIST, Shortlist, shortlist
from torch_kgcr.nn.predictors.adapt import as_scorer, scorer_for
from torch_kgcr.nn.predictors.composite.composite import BoundComposite
from torch_kgcr.nn.predictors.protocol import BoundScorer
from torch_kgcr.nn.predictors.reasons import Reason
from torch_kgcr.nn.predictors.rules.rules import BoundRules
from torch_kgcr.nn.row_cache import RowCache
from torch_kgcr.progress import track


class BoundFusion(BoundScorer):
    """A :class:`Fusion` on one graph. Without a gradient, it remembers the rows that it has reranked.

    Attributes:
        predictor: The fusion's predictor on this graph.
        domains: If it is set, a link that the entities' types rule out has probability 0.
        deleted: If it is set, so have these links, which were deleted from the graph.
        missing: The share of its true links that the graph is supposed to lack. With ``None``, a probability is the
            sigmoid of the log-odds.
    """

    def __init__(self, model: Any, observed: TripleIndex) -> None:
        super().__init__(model, observed)
        reads_graph = hasattr(model.model, "bind")
        self.predictor = scorer_for(model.model, observed.data()) if reads_graph else as_scorer(model.model)
        self.statistics = GraphStatistics.of(observed)
        self.view = self.predictor.view
        for name in ("factors", "translate", "prototype_scores"):
            setattr(self, name, getattr(self.predictor, name))
        self.domains: Domains | None = None
        self.deleted: TripleIndex | None = None
        self._known_rows: dict[tuple[int, bool, int], Tensor] | None = None
        has_limits = model.calibrator.room.amin() < UNLIMITED / 2
        flags = torch.stack([model.trust > 0, has_limits, model.calibrator.in_solvers])
        self._reranks, self._has_limits, is_calibrated = flags.tolist()
        self.missing: float | None = MISSING if is_calibrated else None

    def restricted(self, domains: Domains, deleted: TripleIndex | None = None, missing: float = MISSING) -> BoundFusion:
        """A scorer with these attributes, which shares this one's indexes but remembers rows of its own."""
        _ = self.sources  # They are prepared once, for all copies.
        scorer = sharing_parameters(self)
        vars(scorer).pop("_memory", None)
        scorer.domains, scorer.deleted, scorer.missing, scorer._known_rows = domains, deleted, missing, {}
        return scorer

    @cached_property
    def rules(self) -> BoundRules:
        """The fusion's rules on this graph."""
        return BoundRules(self.model.rules, self.observed)

    @cached_property
    def composite(self) -> BoundComposite | None:
        """The composite weights on this graph, if they are the fusion's predictor or part of its evidence."""
        if isinstance(self.predictor, BoundComposite):
            return self.predictor
        sources = self.model.sources
        return BoundComposite(sources["composite"].composite, self.observed) if "composite" in sources else None

    @cached_property
    def entity_table(self) -> Tensor | None:
        """The predictor's ``[N, d]`` entity vectors, if it has any."""
        return entity_table(self.predictor, self.observed.device)

    @cached_property
    def sources(self) -> list[EvidenceSource]:
        """The sources of evidence on this graph. Many uses rerank nothing, so they are prepared late."""
        sources = [sharing_parameters(source) for source in self.model.sources.values()]
        for source in sources:
            source.observed = self.observed
            source.prepare(self)
        return sources

    @property
    def rows_at_once(self) -> int:
        return min(self.rules.rows_at_once, fitting(48 * self.num_nodes, self.observed.device))

    def blocks(self, rows: int, description: str = "", progress: bool = False) -> Iterable[slice]:
        """Slices of some rows, each of which is scored at once."""
        parts = chunks(rows, block_rows(self.num_nodes, self.observed.device, at_least=256))
        return track(parts, description, progress and len(parts) > 20)

    def reasons(self, head: int, relation: int, tail: int, top: int = 5) -> list[Reason]:
        """See :meth:`Fusion.reasons`."""
        return self.rules.reasons(head, relation, tail, top)

    def score_tails(self, head_index: Tensor, rel_type: Tensor, rerank: bool = True) -> Tensor:
        logits, known = self.logits(head_index, rel_type, rerank), self.observed.lookup(head_index, rel_type)
        return logits.index_put_(known, F.softplus(logits.detach().amax(1))[known[0]] + 1e-3)

    def probabilities(self, head_index: Tensor, rel_type: Tensor, rerank: bool = True, both_ends: int = 0) -> Tensor:
        """``[B, N]`` probabilities. Each row's best ``both_ends`` links get those of :meth:`link_probabilities`."""
        if self._known_rows is None or torch.is_grad_enabled() or len(head_index) == 0:
            return self._probabilities(head_index, rel_type, rerank, both_ends)
        # A question needs its rows several times: for the answers, and again for their reasons.
        keys = [(key, rerank, both_ends) for key in self.observed.key(head_index, rel_type).tolist()]
        if len(self._known_rows) > fitting(16 * self.num_nodes, self.observed.device):
            self._known_rows.clear()
        if new := [i for i, key in enumerate(keys) if key not in self._known_rows]:
            rows = self._probabilities(head_index[new], rel_type[new], rerank, both_ends)
            self._known_rows.update(zip((keys[i] for i in new), rows, strict=True))
        return torch.stack([self._known_rows[key] for key in keys])

    def _probabilities(self, head_index: Tensor, rel_type: Tensor, rerank: bool, both_ends: int) -> Tensor:
        logits = self.candidate_logits(head_index, rel_type, rerank)
        limits = self._limits(logits, head_index, rel_type)
        if both_ends:
            best, tail = logits.topk(min(both_ends, self.num_nodes))
            head, rel = (ids[:, None].expand_as(tail).flatten() for ids in (head_index, self.observed.invert(rel_type)))
            back, back_limits = (part.view_as(tail) for part in self._entries(tail.flatten(), rel, head, rerank))
            logits.scatter_(1, tail, (best + back) / 2)
            if limits is not None:
                limits.scatter_reduce_(1, tail, back_limits, "amin")
        chances = logits.sigmoid_() if self.missing is None else self.model.calibrator.of_rows(logits, self.missing)
        return chances if limits is None else chances.minimum(limits)

    def link_probabilities(self, links: Tensor, progress: bool = False) -> Tensor:
        """The probabilities of ``[3, E]`` links, on the CPU and in float64, which keeps near-certain ones apart."""
        logits, limits = self.link_logits(links, progress)
        return self.calibrated(logits.cpu().double()).minimum(limits.cpu())

    def link_logits(self, links: Tensor, progress: bool = False) -> tuple[Tensor, Tensor]:
        """For ``[3, E]`` links, the mean of the log-odds from both ends, and the limit on each probability."""
        head, rel, tail = with_inverses(links, self.num_relations)
        logits, limits = self._entries(head, rel, tail, True, progress)
        return logits.view(2, -1).mean(0), limits.view(2, -1).amin(0)

    def calibrated(self, logits: Tensor) -> Tensor:
        """The probabilities of some log-odds, before any limit."""
        return logits.sigmoid() if self.missing is None else self.model.calibrator(logits, self.missing)

    def _limits(self, logits: Tensor, head: Tensor, rel: Tensor) -> Tensor | None:
        if self.missing is None or not self._has_limits:
            return None
        return self.model.calibrator.limits(logits, rel, self.observed.span(head, rel)[1] > 0)

    def _entries(
        self, head: Tensor, rel: Tensor, tail: Tensor, rerank: bool, progress: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The log-odds and the limit of each tail in its own row. Each distinct row is scored once."""
        keys, order = (rel * self.num_nodes + head).sort()
        keys, row, count = keys.unique_consecutive(return_inverse=True, return_counts=True)
        logits, limits = torch.ones(2, len(order), device=order.device)
        starts = offsets(count).tolist()
        for part in self.blocks(len(keys), "Scoring links", progress):
            own, rows = slice(starts[part.start], starts[part.stop]), self.split_rows(keys[part])
            block, cells = self.candidate_logits(*rows, rerank), (row[own] - part.start, tail[order[own]])
            logits[order[own]] = block[cells]
            if (block := self._limits(block, *rows)) is not None:  # type: ignore[assignment]
                limits[order[own]] = block[cells].float()
        return logits, limits

    def split_rows(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The heads and relations of the rows ``relation * N + head``. In that order, rows are fastest to score."""
        return keys % self.num_nodes, keys // self.num_nodes

    def candidate_logits(self, head: Tensor, rel: Tensor, rerank: bool = True) -> Tensor:
        """:meth:`logits`, with minus infinity for every link that cannot be missing."""
        logits = self.logits(head, rel, rerank)
        if self.domains is not None:
            logits.masked_fill_(~self.domains.allow(head, rel), -torch.inf)
        if self.deleted is not None:
            logits[self.deleted.lookup(head, rel)] = logits.new_full((), -torch.inf)
        return logits

    def logits(self, head: Tensor, rel: Tensor, rerank: bool) -> Tensor:
        """``[B, N]`` log-odds, with minus infinity for observed links. Without ``rerank``, the first stage's alone."""
        if not (rerank and self._reranks and len(head)):
            return self._first_stage(self._scores(head, rel), head, rel)
        if torch.is_grad_enabled():
            return self._reranked(head, rel, None)
        if isinstance(memory := self._memory, RowCache):
            return self._reranked(head, rel, memory)
        keys = self.observed.key(head, rel)
        if (new := memory[keys, 0].isnan()).any():
            memory[keys[new]] = self._reranked(head[new], rel[new], None)
        return memory[keys]

    @cached_property
    def _memory(self) -> RowCache | Tensor:
        """Room for the corrections of rows or, on a tiny graph, for whole rows, which are NaN until they are known."""
        rows, device = 2 * self.num_relations * self.num_nodes, self.observed.device
        if rows * self.num_nodes <= min(2**22, fitting(16, device)):
            return self.model.trust.float().new_full((rows, self.num_nodes), torch.nan)
        return RowCache(min(2 * rows * SHORTLIST, fitting(4 * 12, device)), device)

    def _reranked(self, head: Tensor, rel: Tensor, cache: RowCache | None) -> Tensor:
        scores, cells, corrections = self._scores(head, rel), [], []
        todo = torch.arange(len(head), device=head.device)
        if cache is not None:
            found, start, count = cache.lookup(self.observed.key(head, rel))
            row, entry = expand(start, count)
            cells, corrections = [todo[found][row] * self.num_nodes + cache.columns[entry]], [cache.values[entry]]
            todo = todo[~found]
        for rows in todo.split(self.rows_at_once) if len(todo) else ():
            listed, _ = self.shortlisted(head[rows], rel[rows], scores[rows])
            cells.append((rows[:, None] * self.num_nodes + listed.tail).flatten())
            corrections.append(self.model.trust * self.model.reranker(listed.features, rel[rows]).flatten())
        if cache is not None and len(todo):
            keys, count = self.observed.key(head[todo], rel[todo]), torch.full_like(todo, listed.tail.shape[1])
            cache.store(keys, count, torch.cat(cells[1:]) % self.num_nodes, torch.cat(corrections[1:]))
        logits = self._first_stage(scores, head, rel)
        logits.view(-1).index_add_(0, torch.cat(cells), torch.cat(corrections).float())
        return logits

    def shortlisted(self, head: Tensor, rel: Tensor, scores: Tensor | None = None) -> tuple[Shortlist, Tensor]:
        """The shortlist of some rows, and the first stage's ``[B, N]`` logits. It takes over the raw ``scores``."""
        scores = self._scores(head, rel) if scores is None else scores
        inputs = self.statistics.features(self.observed, scores, head, rel)
        logits = self.model.first_stage(inputs._replace(scores=inputs.scores.clone()), head, rel)
        return shortlist(self.sources, self.model.evidence, CandidateRows(head, rel, logits, inputs)), logits

    def _first_stage(self, scores: Tensor, head: Tensor, rel: Tensor) -> Tensor:
        return self.model.first_stage(self.statistics.features(self.observed, scores, head, rel), head, rel)

    def _scores(self, head: Tensor, rel: Tensor) -> Tensor:
        scores = self.predictor.as_logits(self.predictor.score_tails(head, rel).float())
        if len(scores) and scores.detach().amax().isnan():
            raise InputError("the model gave a NaN score; its training may have diverged")
        return scores
