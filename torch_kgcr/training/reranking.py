"""Training the reranker of a fusion on shortlists, and choosing how far to follow it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from torch_kgcr.evaluation.links import link_ranks
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.syncs import upload
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import Fusion
from torch_kgcr.nn.fusion.evidence.counts import JOINED
from torch_kgcr.nn.fusion.first_stage_fit import Rows
from torch_kgcr.nn.fusion.reranker import Reranker
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.fusion.shortlist import SHORTLIST
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.progress import track
from torch_kgcr.training.loop import Task, Trainer, seeded
from torch_kgcr.training.optimizer import replayable_options

EPOCHS = 15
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
        logit: ``[B, K]``: the first stage's. It is minus infinity for a link that is neither an answer nor false.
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
    size, width, new = len(rows.head), min(scorer.num_nodes, SHORTLIST), rows.weight.new_empty
    features = new(size, width, len(scorer.model.reranker.mean), dtype=torch.half)
    label = new(size, width, dtype=torch.bool)
    lists = Shortlists(rows.rel, rows.weight, features, new(size, width), label, new(size))
    for part in track(chunks(size, scorer.rows_at_once), "Gathering features", progress):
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
        negatives = torch.cat([logit.masked_fill(~false, -torch.inf), rest[:, None]], dim=1).logsumexp(1, keepdim=True)
        against = F.softplus(logit.clamp(min=-30)) * false * weight[:, None].clamp(max=_HEAVIEST)
        loss = (F.softplus(negatives - logit) + F.softplus(-logit)) * label + against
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


def fit_reranker(
    fusion: Fusion,
    train: Shortlists,
    val: Shortlists,
    hidden: float,
    joined: bool,
    patience: int | None,
    seed: int,
    progress: bool,
) -> None:
    """Gives a fusion a new reranker, with the arguments of :class:`RerankingTask`. ``joined`` may drop two features."""
    device = train.rel.device
    is_used = [joined or name not in JOINED for names in fusion.evidence.values() for name in names]
    with seeded(seed, device), torch.device("cpu"):
        network = Reranker(fusion.num_relations, len(is_used)).to(device)
    step = -(-len(train.rel) // 2000)
    features = train.features[::step][train.logit[::step].isfinite()].float()
    network.mean.copy_(features.mean(0).nan_to_num())
    network.scale.copy_(features.new_tensor(is_used) / (features.std(0).nan_to_num() + 0.05))
    schedule = Schedule(epochs=EPOCHS, patience=patience, lr=3e-3, average=0.3)
    optimizer = partial(torch.optim.AdamW, lr=schedule.lr, **replayable_options(device))
    trainer = Trainer(RerankingTask(network, train, val, hidden), schedule, seed, optimizer)
    trainer.run(progress=progress)
    trainer.best()
    fusion.reranker = network


def choose_blend_weight(
    fusion: Fusion, weights: Sequence[float], order_keeping: Tensor, known: TripleIndex, links: Tensor
) -> None:
    """Moves a fusion from its predictor's ranking towards its own, as far as that raises the MRR of some links.

    Args:
        fusion: The fusion, with both stages fitted.
        weights: The blend weights to try, apart from 0.
        order_keeping: Weights for the first stage under which it keeps the order of the predictor's scores.
        known: The links that do not count against a rank.
        links: ``[3, E]`` links that the fusion has not seen.
    """
    fitted = fusion.first_stage.weight.clone()

    def blend(weight: float) -> None:
        fusion.trust.fill_(weight)
        fusion.first_stage.weight.copy_(order_keeping.lerp(fitted, weight))

    def reciprocal_ranks(weight: float) -> Tensor:
        blend(weight)
        with evaluating(fusion):
            return (1 / link_ranks(fusion.bound(), known, links)).view(2, -1).mean(0)

    try:
        base, *others = map(reciprocal_ranks, [0.0, *weights])
    finally:
        fusion.first_stage.weight.copy_(fitted)  # So that it can run again after Ctrl-C.
    gains = torch.stack(others) - base
    # A gain that may be chance is no reason to leave the predictor's ranking. Among equals, the fitted stages win.
    is_good = _is_clear(gains, 2) & ~_is_clear(gains[gains.mean(1).argmax()] - gains, 1)
    blend(max(compress(weights, is_good.tolist()), default=0))


def _is_clear(gains: Tensor, errors: float) -> Tensor:
    """Whether the mean of each row is more than so many standard errors above zero."""
    return gains.mean(1) > errors * (gains.square().mean(1) / gains.shape[1]).sqrt()
