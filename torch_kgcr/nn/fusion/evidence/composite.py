"""The evidence of the composite weights."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.compiled import large_empty
from torch_kgcr.graph.sparse import expand_each, top_columns
from torch_kgcr.graph.syncs import totals, upload
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence
from torch_kgcr.nn.predictors.composite.composite import Composite
from torch_kgcr.nn.predictors.composite.sums import Terms

# More peers would cost time at every binding. A reranker sees the numbers of links, and needs no discount for them.
IN_FUSION: dict[str, Any] = {"peers": 96, "discount": 0.0}
_PROPOSED = 64
_ENDS = ("head", "tail")
_OF_EACH_END = (
    *("sum", "sum under the best", "sum for each expected link", "sum under any relation", "peers with the link"),
    *("peers with the relation", "expected links", "weight on the other end", "residual ratio"),
)


@register_evidence("composite")
class CompositeEvidence(EvidenceSource):
    """What the peers of both ends say about a link, as :class:`Composite` finds them, and what the ends share.

    The head's *sum* is the total weight of its peers that have the link, and its *expected links* are the weighted
    number of tails that its peers have under the relation. The tail has the same features for the inverse link.
    """

    names = (
        *("score", "score under the best", "log common neighbours", "resource allocation"),
        *(f"{end}'s {name}" for end in _ENDS for name in _OF_EACH_END),
    )

    def __init__(self) -> None:
        super().__init__()
        self.composite = Composite(**IN_FUSION)

    def prepare(self, scorer: Any) -> None:
        self.scorer = scorer.composite
        self.is_predictor = self.scorer is scorer.predictor

    def propose(self, rows: CandidateRows) -> Iterator[tuple[Tensor, Tensor]]:
        terms = self._terms(rows)
        counts = totals(*(own.size for own in terms.values()))
        add = {name: partial(own.add_to, total=total) for (name, own), total in zip(terms.items(), counts, strict=True)}
        sums = [add[f"{end}'s sum"](self.scorer.zeros(len(rows.head))) for end in _ENDS]
        rows.shared["composite"] = terms["head's sum"], add, sums
        if not self.is_predictor:
            scores = torch.add(*sums, out=large_empty(sums[0], *sums[0].shape))
            tail = top_columns(scores, min(_PROPOSED, scores.shape[1]))
            first = torch.arange(0, scores.numel(), scores.shape[1], device=tail.device)
            yield (first[:, None] + tail).flatten(), scores.gather(1, tail).clamp(min=0).flatten()

    def _terms(self, rows: CandidateRows) -> dict[str, Terms]:
        """The terms of each feature that is a sparse sum. Some have a row for each run of rows with one relation."""
        index, head, weights = self.observed, rows.head, self.scorer.weights
        by_column, (starts, heads) = weights.transposed, index.heads_by_relation
        inverse = index.invert(upload(rows.inputs.relations, index.device).long())
        spans = (
            weights.span(head),
            index.span(head, rows.rel),
            index.links_of(head),
            (starts[inverse], starts.diff()[inverse]),
        )
        (of_peer, entry), (of_known, known), (of_neighbor, link), (run, position) = expand_each(*spans)
        peer, weight = weights.peers[entry].long(), weights.values[entry]
        known, neighbor, end = index.tails[known], index.tails[link], heads[position]

        every = torch.arange(len(head), device=head.device)
        tails_of_peers = Terms(of_peer, *index.span(peer, rows.rel[of_peer]), index.tails)
        like_known = Terms.of(of_known, known, by_column)
        two_hops = Terms(of_neighbor, *index.links_of(neighbor), index.tails)
        return {
            "head's sum": tails_of_peers._replace(factor=weight),
            "tail's sum": like_known,
            "head's peers with the link": tails_of_peers,
            "tail's peers with the link": like_known._replace(values=None),
            "head's sum under any relation": Terms(of_peer, *index.links_of(peer), index.tails, factor=weight),
            "tail's sum under any relation": Terms.of(of_neighbor, neighbor, by_column),
            "head's weight on the other end": Terms.of(every, head, weights),
            "tail's weight on the other end": Terms.of(every, head, by_column),
            "tail's peers with the relation": Terms.of(run, end, by_column),
            "tail's expected links": Terms.of(run, end, by_column, index.span(end, inverse[run])[1]),
            "common neighbours": two_hops,
            "resource allocation": two_hops._replace(factor=1 / two_hops.size),
        }

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        of_head, add, dense = rows.shared["composite"]
        sums, is_candidate = [own.gather(1, tail) for own in dense], rows.logits.gather(1, tail).isfinite()

        def listed(name: str) -> Tensor:
            return add[name](dense[0].zero_()).gather(1, tail)

        def over_peers_of_tail(name: str) -> Tensor:
            return add[name](dense[0][: len(rows.inputs.runs)].zero_())[rows.inputs.run[:, None], tail]

        def over_peers_of_head(values: Tensor) -> Tensor:
            return sums[0].new_zeros(len(tail)).index_add_(0, of_head.row, of_head.factor * values)[:, None]

        def under_best(values: Tensor) -> Tensor:
            return values - values.where(is_candidate, values.amin(1, keepdim=True)).amax(1, keepdim=True)

        score = _squashed(sums[0] + sums[1])
        columns = [score, under_best(score), listed("common neighbours").log1p()]
        columns.append(_squashed(listed("resource allocation"), 300))
        with_relation = over_peers_of_head(of_head.size > 0), over_peers_of_tail("tail's peers with the relation")
        expected = over_peers_of_head(of_head.size), over_peers_of_tail("tail's expected links")
        for i, (end, entity) in enumerate(zip(_ENDS, (rows.head[:, None], tail), strict=True)):
            columns += [
                _squashed(sums[i]),
                under_best(_squashed(sums[i])),
                _squashed(sums[i] / (expected[i].abs() + 0.05)),
                _squashed(listed(f"{end}'s sum under any relation")),
                listed(f"{end}'s peers with the link").log1p(),
                _squashed(with_relation[i], 10),
                _squashed(expected[i], 10),
                _squashed(listed(f"{end}'s weight on the other end")),
                self.scorer.weights.residual_ratio[entity],
            ]
        return columns


def _squashed(values: Tensor, scale: float = 100) -> Tensor:
    """Linear near zero, and logarithmic from about ``1 / scale`` on."""
    return (2 * scale * values.abs()).log1p_().copysign_(values)
