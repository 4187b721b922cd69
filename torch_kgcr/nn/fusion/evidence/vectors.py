"""The evidence of a factorisation's vectors, beyond its score."""

from collections import Counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph.sparse import best_first, places
from torch_kgcr.graph.syncs import merge_repeats, tally, totals
from torch_kgcr.memory import block_rows, chunks
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence
from torch_kgcr.nn.predictors.protocol import Scorer
from torch_kgcr.nn.predictors.rules.grounding import branches
from torch_kgcr.nn.vectors import as_real

_NEIGHBORS, _MAIN_HEADS = 16, 256


def entity_table(scorer: Scorer, device: torch.device) -> Tensor | None:
    """The ``[N, d]`` real vectors of a scorer's entities, or ``None`` if it has no factors."""
    every = torch.arange(scorer.num_nodes, device=device)
    try:
        return as_real(scorer.factors(every, every[:1], every[:1])[0]).float()
    except InputError:
        return None


@register_evidence("vectors")
class VectorEvidence(EvidenceSource):
    """The score of the inverse link, and cosines between the entities. All are 0 for a predictor without factors."""

    names = (
        "inverse score",
        "inverse logsumexp",
        "inverse log-softmax",
        "cosine to the head",
        "mean cosine to observed tails",
        "best cosine to observed tails",
        "best cosine of the head to the tail's heads",
    )

    def prepare(self, scorer: Any) -> None:
        index, self.predictor, self.table = self.observed, scorer.predictor, scorer.entity_table
        if self.table is None:
            return
        self.length = self.table.norm(dim=1).clamp(min=1e-12)
        # The heads with most links of each relation stand for all in the softmax of an inverse link.
        head, rel = index.split_key(index.keys)
        order = best_first(rel, index.offsets.diff())
        order = order[places(rel[order]) < _MAIN_HEADS]
        self.main_heads = head[order].split(tally(rel[order], 2 * index.num_relations).tolist())

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        if (table := self.table) is None:
            return [tail.new_zeros(())] * len(self.names)
        index, head, rel = self.observed, rows.head, rows.rel
        start, count = index.span(head, rel)
        back, heads = index.span(tail.flatten(), index.invert(rel)[:, None].expand_as(tail).flatten())
        num_tails, num_heads = totals(count.clamp(max=_NEIGHBORS), heads.clamp(max=2 * _NEIGHBORS))
        row, link, _ = branches(start, count, torch.full_like(count, _NEIGHBORS), head, num_tails)
        known = index.tails[link]
        probes = table.new_zeros(len(head), 1 + _NEIGHBORS, table.shape[1])
        probes[:, 0], probes[row, 1 + places(row)] = self._backwards(head, rel), table[known] / self.length[known, None]
        parts = chunks(len(head), block_rows(4 * tail.shape[1] * table.shape[1], tail.device))
        products = torch.cat([F.embedding(tail[part], table) @ probes[part].transpose(1, 2) for part in parts])
        inverse, cosines = products[..., 0], products[..., 1:] / self.length[tail, None]

        total = self._inverse_totals(rows, tail)
        alike = (table[head] / self.length[head, None]) @ table.T / self.length
        spot, link, _ = branches(back, heads, torch.full_like(heads, 2 * _NEIGHBORS), tail.flatten(), num_heads)
        nearest = alike[spot // tail.shape[1], index.tails[link]]
        nearest = nearest.new_zeros(tail.numel()).scatter_reduce(0, spot, nearest, "amax").view_as(tail)
        mean = cosines.sum(2) / count.clamp(1, _NEIGHBORS)[:, None]
        return [
            inverse,
            total,
            inverse - inverse.logaddexp(total),
            alike.gather(1, tail),
            mean,
            cosines.amax(2),
            nearest,
        ]

    def _inverse_totals(self, batch: CandidateRows, tail: Tensor) -> Tensor:
        """``[B, K]``: the logsumexp of each tail's scores for the main heads of its relation, or 0 if that has none."""
        assert self.table is not None
        total, sizes = self.table.new_zeros(tail.shape), Counter[int]()
        for relation, length in zip(batch.inputs.relations, batch.inputs.runs, strict=True):
            sizes[relation] += length
        relations, order = sorted(sizes), batch.rel.argsort(stable=True)
        for relation, rows in zip(relations, order.split([sizes[own] for own in relations]), strict=True):
            if len(heads := self.main_heads[relation]):
                tails, slot, _ = merge_repeats(tail[rows].flatten())
                scores = self.table.index_select(0, tails) @ self._backwards(heads, torch.full_like(heads, relation)).T
                total[rows] = scores.logsumexp(1)[slot].view(len(rows), -1)
        return total

    def _backwards(self, head: Tensor, rel: Tensor) -> Tensor:
        """Vectors whose product with an entity's is the score of the inverse link from that entity to the head."""
        _, inverse, target = self.predictor.factors(head, self.observed.invert(rel), head)
        return as_real((inverse * target).conj()).float()
