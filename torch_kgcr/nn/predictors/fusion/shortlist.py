"""The likeliest tails of some rows, and the evidence about each."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import run_starts
from torch_kgcr.graph.syncs import positions, tally
from torch_kgcr.nn.predictors.fusion.calibration import LinkFeatures
from torch_kgcr.nn.predictors.fusion.vectors import OF_VECTORS, Vectors
from torch_kgcr.nn.predictors.rules.rules import BoundRules, Evidence

BY_SCORE, BY_RULES = 96, 32
_OF_ROW = ("logsumexp", "unobserved share", "best", "log observed tails", "no observed tail", "log head degree")
_OF_SCORE = ("logit", "logit under the best", "score", "log-softmax", "score under the best", "log rank")
_OF_COUNTS = ("log tail degree", "log frequency", "never", "tail is head", "joined", "log joining links")
_OF_RULES = ("best", "second", "sum", "log count", "best under the row's")
_OF_PATHS = ("by log paths", "by share", "best by share", "shares", "best short", "votes", "votes under the row's")
FEATURES = (
    *_OF_ROW,
    *_OF_SCORE,
    *_OF_COUNTS,
    *OF_VECTORS,
    *(f"{kind}: {name}" for kind in ("paths", "constant tails", "constant heads") for name in _OF_RULES),
    *(f"paths: {name}" for name in _OF_PATHS),
)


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
    vectors: Vectors, rules: BoundRules, head: Tensor, rel: Tensor, links: LinkFeatures, logits: Tensor
) -> Shortlist:
    """The best tails by ``[B, N]`` ``logits``, and the best of the rest by rules, with the ``FEATURES`` of each."""
    paths = rules.paths(head, rel)
    evidence = rules.evidence(head, rel, paths)
    tail = _chosen(logits.detach(), evidence)
    place = torch.full_like(logits, -1, dtype=torch.int32)
    place.scatter_(1, tail, torch.arange(tail.numel(), dtype=torch.int32, device=tail.device).view_as(tail))

    logit = logits.gather(1, tail)
    finite, score = (values.nan_to_num(neginf=-30) for values in (logit, links.scores.gather(1, tail)))
    best, (_, total, unobserved, *counts) = score[:, :1], links.row[:, :, None].unbind(1)
    rank = torch.arange(1, tail.shape[1] + 1, device=tail.device).log()
    columns = [total, unobserved - total, best, *counts]
    columns += [finite, finite - finite[:, :1], score, score - total, score - best, rank]

    joins = links.joining_links().gather(1, tail)
    columns += [*links.tail[:, links.run[:, None], tail], tail == head[:, None], joins > 0, joins.log1p()]
    columns += vectors.features(head, rel, tail)
    spots = [place.view(-1).index_select(0, kind.cell) for kind in evidence]
    listed = positions(*(spot >= 0 for spot in spots))
    spots = [spot.index_select(0, own).long() for spot, own in zip(spots, listed, strict=True)]
    for kind, own, spot in zip(evidence, listed, spots, strict=True):
        columns += _of_rules(kind.confidence.index_select(0, own), spot, tail)
    columns += _of_paths(rules, paths, listed[0], spots[0], tail)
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


def _reduced(values: Tensor, spot: Tensor, tail: Tensor, how: str = "sum") -> Tensor:
    return values.new_zeros(tail.numel()).scatter_reduce_(0, spot, values, how).view_as(tail)


def _of_rules(confidence: Tensor, spot: Tensor, tail: Tensor) -> list[Tensor]:
    """The features of one kind of rule, from each firing's confidence and its spot on the flat shortlist."""
    first = _reduced(confidence, spot, tail, "amax")
    # Rules with the very same confidence mostly say the same, so the second is the next lower one.
    second = _reduced(confidence * (confidence < first.take(spot)), spot, tail, "amax")
    first, second, total = ((values + 1e-3).log() for values in (first, second, _reduced(confidence, spot, tail)))
    count = tally(spot, tail.numel()).view_as(tail)
    return [first, second, total, count.log1p(), first - first.amax(1, keepdim=True)]


def _of_paths(
    bound: BoundRules, found: tuple[Tensor, Tensor, Tensor], listed: Tensor, spot: Tensor, tail: Tensor
) -> list[Tensor]:
    """Confidences weighted by how many of a rule's paths end at the tail, and the rules' learned votes."""
    (cell, rule, paths), rules = found, bound.model
    run = (run_starts(rule) | run_starts(cell // bound.num_nodes)).cumsum(0)
    share = paths[listed] / paths.new_zeros(len(run) + 1).index_add_(0, run, paths)[run[listed]]
    rule, paths = rule[listed], paths[listed]
    confidence, short = rules.confidence[rule], (rules.paths.bodies[:, 2:3] < 0).all(1)[rule]
    terms = [(confidence * paths.log(), "sum"), (confidence * share, "sum"), (confidence * share, "amax")]
    terms += [(share, "sum"), (confidence * short, "amax")]
    votes = _reduced(rules.weight[rule] * paths.log1p(), spot, tail)
    logs = [(_reduced(values, spot, tail, how) + 1e-4).log() for values, how in terms]
    return [*logs, votes, votes - votes.amax(1, keepdim=True)]
