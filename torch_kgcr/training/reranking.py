"""Training the reranker of a fusion on shortlists, and choosing how far to follow it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, ModuleDict, ParameterDict

from torch_kgcr.evaluation.links import link_ranks
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.syncs import upload
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import Fusion
from torch_kgcr.nn.fusion.evidence.counts import JOINED
from torch_kgcr.nn.fusion.reranker import Reranker
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.training.links import has_fast_bfloat16
from torch_kgcr.training.loop import Task, Trainer, seeded
from torch_kgcr.training.optimizer import replayable_options
from torch_kgcr.training.shortlists import Shortlists

_ROW_BYTES = 2**18  # The network's layers for one shortlist.
_HEAVIEST = 100  # An unlikely row stands for thousands, and at that weight its noise would drown the ranks.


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

    def __init__(self, reranker: Reranker, train: Shortlists, val: Shortlists, hidden: float) -> None:
        # The first layer learns an offset for the rows of further folds, which no other row ever gets.
        offset = ParameterDict({"further": torch.zeros_like(reranker.first.bias)})
        self.module = ModuleDict({"reranker": reranker, "offset": offset})
        self.train, self.val, self.log_hidden = train, val, math.log(max(hidden, 1e-9))
        self.per_row = train.true.sum().clamp(min=1) / len(train.rel)
        self.use_bfloat16 = has_fast_bfloat16(train.rel.device) and train.rel.is_cpu

    def batches(self, epoch: int) -> Sequence[Tensor]:
        rows = len(self.train.rel)
        return upload(torch.randperm(rows, device="cpu"), self.train.rel.device).split(min(128, max(32, rows // 64)))

    def replayable(self) -> Hashable | None:
        return ()

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        rel, weight, features, logit, true, false, rest, is_further = (c.index_select(0, batch) for c in self.train)
        offset = self.module.get_parameter("offset.further") * is_further[:, None]
        logit = logit + self._corrections(self.module, features, rel, offset)
        logit = logit - F.softplus(logit + self.log_hidden)
        negatives = (logit + false.log().clamp(min=-1e4)).logsumexp(1, keepdim=True).logaddexp(rest[:, None])
        against = F.softplus(logit.clamp(min=-30)) * false * weight[:, None].clamp(max=_HEAVIEST)
        loss = (F.softplus(negatives - logit) + F.softplus(-logit)) * true + against
        yield loss.sum() / (len(batch) * self.per_row)

    def _corrections(self, module: Any, features: Tensor, rel: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.use_bfloat16):
            return module.reranker(features.float(), rel, offset).float()

    @torch.no_grad()
    def validate(self, module: Module) -> float:
        total = self.val.rest.new_zeros(())
        for part in chunks(len(self.val.rel), fitting(_ROW_BYTES, total.device, on_cpu=64)):
            rel, _, features, logit, true, false, *_ = (column[part] for column in self.val)
            logit = logit + self._corrections(module, features, rel)
            row, place = true.nonzero().T
            total += (1 / (1 + ((logit[row] > logit[row, place, None]) * false[row]).sum(1))).sum()
        return float(total) / max(1, int(self.val.true.sum()))


def fit_reranker(
    fusion: Fusion,
    train: Shortlists,
    val: Shortlists,
    hidden: float,
    joined: bool,
    epochs: int,
    seed: int,
    progress: bool,
) -> None:
    """Gives a fusion a new reranker, with the arguments of :class:`RerankingTask`. ``joined`` may drop two features."""
    device = train.rel.device
    is_used = [joined or name not in JOINED for names in fusion.evidence.values() for name in names]
    with seeded(seed, device), torch.device("cpu"):
        network = Reranker(fusion.num_relations, len(is_used)).to(device)
    step = -(-len(train.rel) // 2000)
    features = train.features[::step][(train.true + train.false)[::step] > 0].float()
    network.mean.copy_(features.mean(0).nan_to_num())
    network.scale.copy_(features.new_tensor(is_used) / (features.std(0).nan_to_num() + 0.05))
    schedule = Schedule(epochs=epochs, lr=6e-3, average=0.3)
    optimizer = partial(
        torch.optim.AdamW, lr=schedule.lr, **({"fused": True} if device.type == "cpu" else replayable_options(device))
    )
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
