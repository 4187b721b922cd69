"""The likeliest tails of some rows, and the evidence about each."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.memory import chunks, tile_rows
from torch_kgcr.nn.predictors.fusion.calibration import LinkFeatures
from torch_kgcr.nn.predictors.protocol import Scorer
from torch_kgcr.nn.predictors.rules.grounding import branches
from torch_kgcr.nn.predictors.rules.rules import Evidence
from torch_kgcr.nn.vectors import as_real

BY_SCORE, BY_RULES = 96, 32
_OF_ROW = ("logsumexp", "unobserved share", "best", "log observed tails", "no observed tail", "log head degree")
_OF_SCORE = ("logit", "logit under the best", "score", "log-softmax", "score under the best", "log rank")
_OF_COUNTS = ("log tail degree", "log frequency", "never", "tail is head", "joined", "log joining links")
_OF_VECTORS = ("inverse score", "cosine to head", "cosine to observed tails", "cosine of head to the tail's heads")
_OF_RULES = ("best", "second", "third", "sum", "log count", "best under the row's")
FEATURES = (
    *_OF_ROW,
    *_OF_SCORE,
    *_OF_COUNTS,
    *_OF_VECTORS,
    *(f"{name} of {kind}" for kind in ("paths", "constant tails", "constant heads") for name in _OF_RULES),
)
_NEIGHBORS = 4


class Shortlist(NamedTuple):
    """``K`` tails for each of ``B`` rows.

    Attributes:
        tail: ``[B, K]``.
        features: ``[B, K, F]``.
        logit: ``[B, K]``: that of the calibration. It is minus infinity where an observed link fills up a row.
    """

    tail: Tensor
    features: Tensor
    logit: Tensor


def shortlist(
    scorer: Scorer,
    index: TripleIndex,
    rows: tuple[Tensor, Tensor],
    links: LinkFeatures,
    logits: Tensor,
    evidence: list[Evidence],
) -> Shortlist:
    """The best tails by ``[B, N]`` ``logits``, and the best of the rest by rules, with the ``FEATURES`` of each."""
    (head, rel), (size, nodes) = rows, logits.shape
    tail = _chosen(logits.detach(), evidence)
    place = torch.full((size, nodes), -1, dtype=torch.int32, device=tail.device)
    place.scatter_(1, tail, torch.arange(tail.numel(), dtype=torch.int32, device=tail.device).view_as(tail))

    logit = logits.gather(1, tail)
    finite, score = (values.nan_to_num(neginf=-30) for values in (logit, links.scores.gather(1, tail)))
    best, (_, total, unobserved, *counts) = score.amax(1, keepdim=True), links.row[:, :, None].unbind(1)
    rank = torch.arange(1, tail.shape[1] + 1, device=tail.device).log()
    columns = [total, unobserved - total, best, *counts]
    columns += [finite, finite - finite[:, :1], score, score - total, score - best, rank]

    run = torch.repeat_interleave(tail.new_tensor(links.runs))
    joins = torch.zeros_like(logits).index_put_(links.joined, links.joins.to(logits.dtype)).gather(1, tail)
    columns += [*links.tail[:, run[:, None], tail], tail == head[:, None], joins > 0, joins.log1p()]
    columns += _of_vectors(scorer, index, head, rel, tail)
    for kind in evidence:
        columns += _of_rules(kind, place, tail)
    features = torch.stack([column.to(logit.dtype).expand_as(logit) for column in columns], dim=2)
    return Shortlist(tail, features.clamp(-1e4, 1e4) * logit.isfinite()[..., None], logit)


def _chosen(logits: Tensor, evidence: list[Evidence]) -> Tensor:
    if logits.shape[1] <= BY_SCORE + BY_RULES:
        return logits.argsort(dim=1, descending=True, stable=True)
    first = logits.topk(BY_SCORE).indices
    support = logits * 1e-6  # Where few rules fire, the next best scores fill the list.
    for cell, confidence in evidence:
        support.view(-1).index_add_(0, cell, confidence.square().to(support.dtype))
    support.clamp_(min=-1e30).scatter_(1, first, -torch.inf)
    return torch.cat([first, support.topk(BY_RULES).indices], dim=1)


def _of_rules(evidence: Evidence, place: Tensor, tail: Tensor) -> list[Tensor]:
    spot = place.view(-1).index_select(0, evidence.cell)
    listed = (spot >= 0).nonzero()[:, 0]
    spot, left = spot.index_select(0, listed).long(), evidence.confidence.index_select(0, listed)
    total = left.new_zeros(tail.numel()).index_add_(0, spot, left)
    count, best = torch.bincount(spot, minlength=tail.numel()), []
    for _ in range(3):  # Rules with the very same confidence mostly say the same, so they count once.
        best.append(torch.zeros_like(total).scatter_reduce_(0, spot, left, "amax"))
        left = left * (left < best[-1].index_select(0, spot))
    first, second, third, total = ((values + 1e-3).log().view_as(tail) for values in (*best, total))
    return [first, second, third, total, count.log1p().view_as(tail), first - first.amax(1, keepdim=True)]


def _of_vectors(scorer: Scorer, index: TripleIndex, head: Tensor, rel: Tensor, tail: Tensor) -> list[Tensor]:
    """What a factorisation knows beyond the score. For any other model, zeros."""
    try:
        own, inverse, target = scorer.factors(head, index.invert(rel), head)
    except InputError:
        return [tail.new_zeros(())] * len(_OF_VECTORS)

    def vectors(ids: Tensor) -> Tensor:
        return as_real(scorer.factors(ids, rel[:1], head[:1])[0])

    start, count = index.span(head, rel)
    row, link, _ = branches(start, count, torch.full_like(count, 64), head)
    own = F.normalize(as_real(own), dim=1)
    mean = torch.zeros_like(own).index_add(0, row, F.normalize(vectors(index.tails[link]), dim=1))
    probes = torch.stack([as_real((inverse * target).conj()), own, F.normalize(mean, dim=1)], dim=1)
    parts = []
    for rows in chunks(len(head), tile_rows(4 * tail.shape[1] * own.shape[1], tail.device.type)):
        tails = vectors(tail[rows].flatten()).unflatten(0, tail[rows].shape)
        products, norm = probes[rows] @ tails.transpose(1, 2), tails.norm(dim=2).clamp(min=1e-12)
        parts.append(torch.stack([products[:, 0], products[:, 1] / norm, products[:, 2] / norm]))

    start, count = index.span(tail.flatten(), index.invert(rel).repeat_interleave(tail.shape[1]))
    spot, link, _ = branches(start, count, torch.full_like(count, 32), tail.flatten())
    every = F.normalize(vectors(torch.arange(index.num_nodes, device=tail.device)), dim=1)
    cos = (own @ every.T)[spot // tail.shape[1], index.tails[link]]
    near = cos.new_zeros(tail.numel()).scatter_reduce(0, spot, cos, "amax").view_as(tail)
    return [*torch.cat(parts, dim=1), near]
