"""The evidence of rules."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import run_starts
from torch_kgcr.graph.syncs import positions, tally
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence

_KINDS = ("paths", "constant tails", "constant heads")
_OF_RULES = ("best", "second", "sum", "log count", "best under the row's")
_OF_PATHS = ("by log paths", "by share", "best by share", "shares", "best short", "votes", "votes under the row's")


@register_evidence("rules")
class RuleEvidence(EvidenceSource):
    """The confidences of the fusion's rules that predict a link, the paths that ground them, and their votes."""

    names = (*(f"{kind}: {name}" for kind in _KINDS for name in _OF_RULES), *(f"paths: {name}" for name in _OF_PATHS))

    def prepare(self, scorer: Any) -> None:
        self.rules = scorer.rules

    def propose(self, rows: CandidateRows) -> Iterator[tuple[Tensor, Tensor]]:
        rows.shared["paths"] = self.rules.paths(rows.head, rows.rel)
        rows.shared["firings"] = self.rules.evidence(rows.head, rows.rel, rows.shared["paths"])
        for cell, confidence in rows.shared["firings"]:
            yield cell, confidence.square()

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        # A spot is a position on the flattened shortlists, or -1.
        spot_of_cell = torch.full_like(rows.logits, -1, dtype=torch.int32)
        spot_of_cell.scatter_(1, tail, torch.arange(tail.numel(), dtype=torch.int32, device=tail.device).view_as(tail))
        spots = [spot_of_cell.view(-1).index_select(0, kind.cell) for kind in rows.shared["firings"]]
        listed = positions(*(spot >= 0 for spot in spots))
        spots = [spot.index_select(0, own).long() for spot, own in zip(spots, listed, strict=True)]
        columns = []
        for kind, own, spot in zip(rows.shared["firings"], listed, spots, strict=True):
            columns += _of_rules(kind.confidence.index_select(0, own), spot, tail)
        return columns + self._of_paths(rows.shared["paths"], listed[0], spots[0], tail)

    def _of_paths(self, found: tuple[Tensor, ...], listed: Tensor, spot: Tensor, tail: Tensor) -> list[Tensor]:
        """Confidences weighted by how many of a rule's paths end at the tail, and the rules' learned votes."""
        cell, rule, paths = found
        rules = self.rules.model
        run = (run_starts(rule) | run_starts(cell // self.observed.num_nodes)).cumsum(0)
        share = paths[listed] / paths.new_zeros(len(run) + 1).index_add_(0, run, paths)[run[listed]]
        rule, paths = rule[listed], paths[listed]
        confidence = rules.confidence[rule]
        is_short = (rules.paths.bodies[:, 2:3] < 0).all(1)[rule]
        terms = [(confidence * paths.log(), "sum"), (confidence * share, "sum"), (confidence * share, "amax")]
        terms += [(share, "sum"), (confidence * is_short, "amax")]
        votes = _reduced(rules.weight[rule] * paths.log1p(), spot, tail)
        logs = [(_reduced(values, spot, tail, how) + 1e-4).log() for values, how in terms]
        return [*logs, votes, votes - votes.amax(1, keepdim=True)]


def _reduced(values: Tensor, spot: Tensor, tail: Tensor, how: str = "sum") -> Tensor:
    return values.new_zeros(tail.numel()).scatter_reduce_(0, spot, values, how).view_as(tail)


def _of_rules(confidence: Tensor, spot: Tensor, tail: Tensor) -> list[Tensor]:
    """The features of one kind of rule, from each firing's confidence and its spot."""
    first = _reduced(confidence, spot, tail, "amax")
    # Rules with the very same confidence mostly say the same, so the second is the next lower one.
    second = _reduced(confidence * (confidence < first.take(spot)), spot, tail, "amax")
    first, second, total = ((values + 1e-3).log() for values in (first, second, _reduced(confidence, spot, tail)))
    count = tally(spot, tail.numel()).view_as(tail)
    return [first, second, total, count.log1p(), first - first.amax(1, keepdim=True)]
