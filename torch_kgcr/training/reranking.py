"""Training the network of a fusion on shortlists."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.syncs import upload
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn.predictors.fusion.calibration_fit import Rows
from torch_kgcr.nn.predictors.fusion.fusion import BoundFusion
from torch_kgcr.nn.predictors.fusion.shortlist import BY_RULES, BY_SCORE, FEATURES
from torch_kgcr.progress import track
from torch_kgcr.training.loop import Task

_ROWS_PER_STEP = 64
_ROW_BYTES = 2**18  # The network's layers for one shortlist.
_MOST_PASSES = 3  # An epoch over a small graph's rows would have too few steps to learn anything.
_HEAVIEST = 100  # An unlikely row stands for thousands, and at that weight its noise would drown the ranks.


class Shortlists(NamedTuple):
    """The shortlists of ``B`` rows, with their answers.

    Attributes:
        rel: ``[B]`` relations.
        weight: ``[B]``: the factor on the log-loss of each row's false tails.
        features: ``[B, K, F]``, in half precision.
        logit: ``[B, K]``: the calibration's. It is minus infinity for a link that is neither an answer nor false.
        label: ``[B, K]``: whether a tail is an answer.
        rest: ``[B]``: the logsumexp of the logits of the false tails that are not listed.
    """

    rel: Tensor
    weight: Tensor
    features: Tensor
    logit: Tensor
    label: Tensor
    rest: Tensor


def shortlists(
    scorer: BoundFusion, rows: Rows, answers: TripleIndex, progress: bool, skipped: TripleIndex | None = None
) -> Shortlists:
    """The shortlists of some rows. Links of ``skipped`` that are no answers count for nothing."""
    size, width, new = len(rows.head), min(scorer.num_nodes, BY_SCORE + BY_RULES), rows.weight.new_empty
    features, label = new(size, width, len(FEATURES), dtype=torch.half), new(size, width, dtype=torch.bool)
    lists = Shortlists(rows.rel, rows.weight, features, new(size, width), label, new(size))
    for part in track(chunks(size, scorer.rows_at_once), "Gathering evidence", progress):
        head, rel = rows.head[part], rows.rel[part]
        listed, logits = scorer.shortlisted(head, rel)
        true = torch.zeros_like(logits, dtype=torch.bool)
        true[answers.lookup(head, rel)] = True
        features[part], label[part] = listed.features, true.gather(1, listed.tail)
        logits[(skipped or answers).lookup(head, rel)] = -torch.inf
        lists.logit[part] = listed.logit.where(label[part], logits.gather(1, listed.tail))
        lists.rest[part] = logits.scatter_(1, listed.tail, -torch.inf).logsumexp(1).clamp(min=-1e4)
    return lists


class RerankingTask(Task):
    """The cross-entropy of each answer among its row's false tails, for ranks, plus the log-loss, for calibration.

    Some tails that count as false are held-out links, which it may not see. So even a certain link is an answer only
    by chance, and where the network gives the odds ``o``, those of an answer are ``o / (1 + hidden * o)``.

    Args:
        reranker: The network.
        train: The shortlists to learn from.
        val: Those that choose the epoch.
        hidden: The number of those links, over the number that would be missing if one link in ten were.
    """

    def __init__(self, reranker: Module, train: Shortlists, val: Shortlists, hidden: float) -> None:
        self.module, self.train, self.val, self.log_hidden = reranker, train, val, math.log(max(hidden, 1e-9))
        self.per_row = train.label.sum().clamp(min=1) / len(train.rel)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        rows, device = len(self.train.rel), self.train.rel.device
        passes = (
            upload(torch.randperm(rows, device="cpu"), device) for _ in range(min(_MOST_PASSES, -(-1000 // rows)))
        )
        return [batch for order in passes for batch in order.split(_ROWS_PER_STEP)]

    def replayable(self) -> Hashable | None:
        return ()

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        rel, weight, features, logit, label, rest = (column[batch] for column in self.train)
        false = logit.isfinite() & ~label
        logit = logit.clamp(min=-1e4) + self.module(features.float(), rel)
        logit = logit - F.softplus(logit + self.log_hidden)
        rivals = torch.cat([logit.masked_fill(~false, -torch.inf), rest[:, None]], dim=1).logsumexp(1, keepdim=True)
        against = F.softplus(logit.clamp(min=-30)) * false * weight[:, None].clamp(max=_HEAVIEST)
        loss = (F.softplus(rivals - logit) + F.softplus(-logit)) * label + against
        yield loss.sum() / (len(batch) * self.per_row)

    @torch.no_grad()
    def validate(self, module: Module) -> float:
        total = self.val.rest.new_zeros(())
        for part in chunks(len(self.val.rel), fitting(_ROW_BYTES, total.device, on_cpu=256)):
            rel, _, features, logit, label, _ = (column[part] for column in self.val)
            logit = logit + module(features.float(), rel)
            row, place = label.nonzero().T
            ahead = (logit[row] > logit[row, place, None]) & ~label[row]
            total += (1 / (1 + ahead.sum(1))).sum()
        return float(total) / max(1, int(self.val.label.sum()))
