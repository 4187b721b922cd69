"""The first stage of a fusion, which gives every tail a logit from its score and from counts."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.graph.index import RelationIndex, TripleIndex
from torch_kgcr.graph.sparse import expand_each, run_starts
from torch_kgcr.graph.syncs import distinct, tally, upload
from torch_kgcr.memory import block_rows, chunks

ROW_FEATURES = ("1", "logsumexp", "unobserved logsumexp", "log observed tails", "no observed tail", "log head degree")
TAIL_FEATURES = ("log tail degree", "log frequency under the relation", "never under the relation")
PAIR_FEATURES = ("joined by another link", "tail is head")

# With these weights the odds are softmax × max(1, observed tails), which is QTO's formula.
PRIOR = (1.0, 0.0, -1.0, 0.0, 1.0, 0.0, 0.0) + (0.0,) * (len(TAIL_FEATURES) + len(PAIR_FEATURES))


class LinkFeatures(NamedTuple):
    """What is known of ``[B, N]`` links, each part in its smallest form.

    Attributes:
        scores: ``[B, N]``, with minus infinity for observed links.
        row: ``[B, F]`` features of each row.
        tail: ``[F, G, N]`` features of each tail, for each run of rows with one relation.
        runs: The length of each run.
        relations: The relation of each run.
        run: The run of each row.
        joined: ``row * N + tail`` for the pairs that some observed link joins.
        joins: How many links join each of those. A pair may stand again, with 0.
    """

    scores: Tensor
    row: Tensor
    tail: Tensor
    runs: list[int]
    relations: list[int]
    run: Tensor
    joined: Tensor
    joins: Tensor

    def joining_links(self) -> Tensor:
        """``[B, N]``: how many observed links join each row's head to each tail."""
        counts = self.joins.new_zeros(self.scores.numel(), dtype=torch.float32)
        return counts.index_add_(0, self.joined, self.joins.float()).view_as(self.scores)


class GraphStatistics(RelationIndex):
    """The observed links by relation, and the counts that the first stage takes from them."""

    degree: Tensor
    log_fan_out: Tensor

    def __init__(self, index: TripleIndex) -> None:
        super().__init__(index)
        self.register_buffer("degree", tally(index.tails, index.num_nodes).log1p(), persistent=False)
        self.register_buffer("log_fan_out", index.span(self.heads, self.relations())[1].log(), persistent=False)

    @classmethod
    def of(cls, index: TripleIndex) -> GraphStatistics:
        """The statistics of an index, which keeps them for the next scorer on it."""
        if "_statistics" not in vars(index) or vars(index)["_statistics"].degree.device != index.device:
            with torch.inference_mode(False):
                vars(index)["_statistics"] = cls(index)
        return vars(index)["_statistics"]

    def features(self, index: TripleIndex, scores: Tensor, head_index: Tensor, rel_type: Tensor) -> LinkFeatures:
        """The features of these rows, whose raw ``scores`` it takes over. Rows are best sorted by relation."""
        size, scores = len(head_index), scores.contiguous()
        of_runs, runs = (values.tolist() for values in rel_type.cpu().unique_consecutive(return_counts=True))
        relations = upload(of_runs, index.device).long()
        start, count = index.span(head_index, rel_type)
        of_rows, of_relations, of_heads = expand_each((start, count), self.span(relations), index.links_of(head_index))

        known = of_rows[0], index.tails[of_rows[1]]
        top = scores.detach().amax(1)
        observed_mass = scores.new_zeros(size).index_add(0, known[0], (scores[known] - top[known[0]]).exp())
        scores[known] = scores.new_full((), -torch.inf)
        parts = chunks(size, block_rows(8 * index.num_nodes, index.device))  # These stay in the cache.
        mass = torch.cat([(scores[part] - top[part, None]).exp_().sum(1) for part in parts] or [top])
        totals = [top + (mass + observed_mass).log(), top + mass.clamp(min=1e-30).log()]
        row = [torch.ones_like(top), *totals, count.clamp(min=1).log(), count == 0, self.degree[head_index]]

        run, link = of_relations
        frequency = tally(run * index.num_nodes + self.tails[link], len(runs) * index.num_nodes)
        frequency = frequency.view(len(runs), index.num_nodes).float()
        tail = torch.stack([self.degree.expand_as(frequency), frequency.log1p(), frequency == 0])

        position, link = of_heads
        joined, _, joins = distinct(position * index.num_nodes + index.tails[link])
        return LinkFeatures(
            scores, torch.stack(row, dim=1), tail, runs, of_runs, run_starts(rel_type).cumsum(0) - 1, joined, joins
        )


class FirstStage(Module):
    r"""The first stage of a :class:`Fusion`: a logistic regression for "this unobserved link is a missing one".

    .. math:: p(h, r, t) = \sigma\big((w + w_r)^\top x(h, r, t)\big)

    The features :math:`x` are the score; the row's logsumexp, with and without observed tails; the number of observed
    tails; the degrees of head and tail; how often the tail ends the relation; and whether head and tail are joined
    already, or are the same. All relations share :math:`w`, and each has its own :math:`w_r`, shrunk towards 0.
    Unfitted, the odds of a link are its truth value to :class:`QTO`.

    Args:
        num_relations: The number of relations, without inverses.

    Attributes:
        weight: ``[2 * num_relations, F]``.
    """

    weight: Tensor

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor(PRIOR).repeat(2 * num_relations, 1))

    def forward(self, features: LinkFeatures, head_index: Tensor, rel_type: Tensor) -> Tensor:
        """Returns ``[B, N]`` log-odds from the ``features`` of the rows ``head_index`` and ``rel_type``."""
        slope, row, tail, pair = (
            self.weight[rel_type].float().split([1, len(ROW_FEATURES), len(TAIL_FEATURES), 2], dim=1)
        )
        logits = features.scores.clone() if features.scores.requires_grad else features.scores
        logits.mul_(slope).add_((features.row * row).sum(1, keepdim=True))
        start = 0
        for i, length in enumerate(features.runs):
            logits[start : start + length] += tail[start] @ features.tail[:, i]
            start += length
        bonus = pair[features.joined // logits.shape[1], 0] * (features.joins > 0)
        logits.view(-1).index_add_(0, features.joined, bonus.to(logits.dtype))
        logits[torch.arange(len(logits), device=logits.device), head_index] += pair[:, 1]
        return logits

    @staticmethod
    def design(features: LinkFeatures, head_index: Tensor, row: Tensor, tail: Tensor) -> Tensor:
        """``[M, F]``: the features of single links, in the order of the weights."""
        run = features.run[row]
        pair = torch.stack([features.joining_links()[row, tail] > 0, tail == head_index[row]], dim=1)
        return torch.cat(
            [features.scores[row, tail, None], features.row[row], features.tail[:, run, tail].T, pair], dim=1
        )
