"""The evidence of the composite weights."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import expand, expand_each
from torch_kgcr.nn.fusion.evidence.source import CandidateRows, EvidenceSource, register_evidence
from torch_kgcr.nn.predictors.composite.composite import Composite
from torch_kgcr.nn.predictors.composite.sums import add_ranges, add_rows

PEERS = 96  # More would cost time at every binding, and a fusion gains nothing from them.
_LEAST_PROPOSED = 0.01
_ENDS = ("head", "tail")


@register_evidence("composite")
class CompositeEvidence(EvidenceSource):
    """What the peers of both ends say about a link, as :class:`Composite` finds them, and what the ends share.

    The *head's sum* is the weight of the head's peers that have the link, and the *tail's sum* is its counterpart.
    """

    names = (
        *("score", "score under the best"),
        *(f"{end}'s sum{which}" for end in _ENDS for which in ("", " under the best", " over expected links")),
        *(f"{end}'s {name}" for end in _ENDS for name in ("peers with the link", "peers with the relation")),
        *(f"{end}'s {name}" for end in _ENDS for name in ("expected links", "residual ratio")),
        *(f"{end}'s {name}" for end in _ENDS for name in ("weight on the other end", "sum under any relation")),
        *("log common neighbours", "resource allocation"),
    )

    def __init__(self) -> None:
        super().__init__()
        self.composite = Composite(PEERS)

    def prepare(self, scorer: Any) -> None:
        self.scorer = scorer.composite
        self.is_predictor = self.scorer is scorer.predictor

    def propose(self, rows: CandidateRows) -> Iterator[tuple[Tensor, Tensor]]:
        sums = self.scorer.by_peers_of_head(rows.head, rows.rel), self.scorer.by_peers_of_tail(rows.head, rows.rel)
        rows.shared["sums"] = sums
        if not self.is_predictor:
            scores = torch.add(*sums).view(-1)
            cells = (scores > _LEAST_PROPOSED).nonzero()[:, 0]
            yield cells, scores[cells]

    def features(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        index, head, weights = self.observed, rows.head, self.scorer.weights
        of_head, of_tail = (sums.gather(1, tail) for sums in rows.shared["sums"])
        scratch, is_candidate = rows.shared["sums"][0], rows.logits.gather(1, tail).isfinite()

        def listed(add: Any, *arguments: Any) -> Tensor:
            return add(scratch.zero_(), *arguments).gather(1, tail)

        def under_best(values: Tensor) -> Tensor:
            return values - values.where(is_candidate, values.amin(1, keepdim=True)).amax(1, keepdim=True)

        (row, entry), (owner, link), (known_row, known) = expand_each(
            weights.span(head), index.links_of(head), index.span(head, rows.rel)
        )
        peer, weight, neighbor = weights.peers[entry].long(), weights.values[entry], index.tails[link]
        start, count = index.span(peer, rows.rel[row])
        every, spreads = torch.arange(len(head), device=head.device), index.links_of(neighbor)
        by_column = weights.transposed
        has_relation, expected = zip(
            self._of_head(row, weight, count, len(head)), self._of_tail(rows, tail), strict=True
        )

        supporters = [
            listed(add_ranges, row, start, count, None, index.tails),
            listed(add_ranges, known_row, *by_column.span(index.tails[known]), None, by_column.peers),
        ]
        on_other_end = [listed(add_rows, every, head, weights), listed(add_rows, every, head, by_column)]
        any_relation = [
            listed(add_ranges, row, *index.links_of(peer), weight, index.tails),
            listed(add_rows, owner, neighbor, by_column),
        ]
        residual = [weights.residual_ratio[head, None], weights.residual_ratio[tail]]

        columns = [score := _squashed(of_head + of_tail), under_best(score)]
        for sums, links in zip((of_head, of_tail), expected, strict=True):
            columns += [_squashed(sums), under_best(_squashed(sums)), _squashed(sums / (links.abs() + 0.05))]
        for count, share in zip(supporters, has_relation, strict=True):
            columns += [count.log1p(), _squashed(share, 10)]
        for links, ratio in zip(expected, residual, strict=True):
            columns += [_squashed(links, 10), ratio]
        for alpha, sums in zip(on_other_end, any_relation, strict=True):
            columns += [_squashed(alpha), _squashed(sums)]
        common = listed(add_ranges, owner, *spreads, None, index.tails)
        allocated = listed(add_ranges, owner, *spreads, 1 / spreads[1].float(), index.tails)
        return [*columns, common.log1p(), _squashed(allocated, 300)]

    @staticmethod
    def _of_head(row: Tensor, weight: Tensor, count: Tensor, size: int) -> list[Tensor]:
        """``[B, 1]``: the weight of each head's peers that have the relation, and their weighted number of tails."""
        return [weight.new_zeros(size).index_add_(0, row, weight * value)[:, None] for value in (count > 0, count)]

    def _of_tail(self, rows: CandidateRows, tail: Tensor) -> list[Tensor]:
        """``[B, K]``: the same for the tails and the inverse relation. Rows of one relation share the work."""
        index, by_column, runs = self.observed, self.scorer.weights.transposed, rows.inputs.runs
        inverse = index.invert(rows.rel.new_empty(len(runs)).scatter_(0, rows.inputs.run, rows.rel))
        starts, heads = index.heads_by_relation
        run, position = expand(starts[inverse], starts.diff()[inverse])
        end, found = heads[position], []
        for factor in (None, index.span(end, inverse[run])[1].float()):
            sums = add_rows(rows.logits.new_zeros(len(runs), index.num_nodes), run, end, by_column, factor)
            found.append(sums[rows.inputs.run[:, None], tail])
        return found


def _squashed(values: Tensor, scale: float = 100) -> Tensor:
    """Linear near zero, and logarithmic from about ``1 / scale`` on."""
    return (2 * scale * values.abs()).log1p_().copysign_(values)
