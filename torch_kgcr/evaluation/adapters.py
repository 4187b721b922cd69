"""Learning the calibrated solver's adapters on validation queries."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from torch_kgcr.errors import unknown
from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.graph import QueryBatch, QuerySet
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import CalibratedCQD
from torch_kgcr.nn.kge.scorer import evaluating
from torch_kgcr.nn.solvers.calibrated import ADAPTER
from torch_kgcr.progress import track
from torch_kgcr.symbolic import Audit
from torch_kgcr.symbolic.residual import NOT_STRATA

BATCH_SIZE = 24
LEARNING_RATE = 0.12
TRAINING_BEAM = 16
RIVALS = 256


def pair_weights(audit: Audit, objective: str, full_weight: float = 1.0) -> Tensor:
    """A weight for each pair, under which reciprocal ranks sum to the mean over types of the ``objective`` row.

    Full-inference pairs count ``full_weight`` times.
    """
    if objective not in ("balanced", "all"):
        raise unknown("objective", objective, ["balanced", "all"])
    weights = torch.zeros(len(audit), dtype=torch.float64, device=audit.query.device)
    for batch, groups in audit.groups():
        strata = [pairs for residual, pairs in groups.items() if objective == "all" or residual.name not in NOT_STRATA]
        for pairs in [torch.cat(strata)] if objective == "all" and strata else strata:
            _, slot, count = audit.query[pairs].unique(return_inverse=True, return_counts=True)
            weights[pairs] = 1 / (count[slot].double() * len(count) * (1 if objective == "all" else len(strata)))
        for residual, pairs in groups.items():
            if residual.is_full_multi_link(batch.shape):
                weights[pairs] *= full_weight
    return weights / weights.sum()


def learn_adapters(
    solver: CalibratedCQD, ranker: Ranker, orders: list[Tensor], weights: Tensor, steps: int, seed: int, progress: bool
) -> None:
    """Gives the solver an adapter for each query type where one beats none on queries that it has not seen.

    ``orders`` has the shuffled positions of each type's queries. The first ones are held out.
    ``weights`` are the :func:`pair_weights` of the objective.
    """
    weights, generator = weights.float(), torch.Generator().manual_seed(seed)
    for batch, order in track(
        list(zip(ranker.audit.queries.batches, orders, strict=True)), "Learning adapters", progress
    ):
        known, row = batch.position.sort()
        batch = batch[row[torch.searchsorted(known, order.to(known.device))]]
        batch = batch[torch.isin(batch.position, ranker.audit.query[weights > 0])]
        if len(batch) < 8:
            continue
        held_out = min(len(batch) // 3, 300)
        choosing, learning = batch[:held_out], batch[held_out:]
        solver.adapters.pop(batch.type, None)
        plain = _shares(solver, ranker, weights, choosing)
        with _frozen(solver):
            _descend(solver, ranker, weights, learning, steps, generator)
        gain = _shares(solver, ranker, weights, choosing) - plain
        if not gain.mean() > gain.std() / len(gain) ** 0.5 / 2:  # Half a standard error.
            del solver.adapters[batch.type]


def _shares(solver: CalibratedCQD, ranker: Ranker, weights: Tensor, batch: QueryBatch) -> Tensor:
    """What each query adds to the objective."""
    with evaluating(solver):
        parts = [ranker.rank(solver, batch[rows]) for rows in chunks(len(batch), solver.queries_at_once(batch))]
    pair, ranks = map(torch.cat, zip(*parts, strict=True))
    return scatter(weights.cpu()[pair] / ranks, ranker.audit.query.cpu()[pair].unique(return_inverse=True)[1])


def _descend(
    solver: CalibratedCQD, ranker: Ranker, weights: Tensor, batch: QueryBatch, steps: int, generator: torch.Generator
) -> None:
    adapter = solver.adapters[batch.type] = torch.zeros(batch.relations.shape[1], len(ADAPTER), requires_grad=True)
    optimizer = torch.optim.Adam([adapter], LEARNING_RATE, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, steps)
    at_once = fitting(4 * solver.num_nodes * len(adapter) * (TRAINING_BEAM + 16))
    for rows in torch.randint(len(batch), (steps, BATCH_SIZE), generator=generator).to(weights.device):
        for part in rows.unique().split(at_once):
            pair, targets, true = ranker.pairs(batch[part])
            scores = solver(QuerySet([batch[part].renumbered()]))
            (-(weights[pair] * _soft_reciprocal_ranks(scores, targets, true)).sum() / weights.mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    solver.adapters[batch.type] = adapter.detach()


def _soft_reciprocal_ranks(scores: Tensor, targets: tuple[Tensor, Tensor], true: tuple[Tensor, Tensor]) -> Tensor:
    """A smooth stand-in for 1 / rank. Scores are in units of their spread, so sharpening gains nothing."""
    top, rival = scores.detach().index_put(true, scores.new_zeros(())).topk(min(RIVALS, scores.shape[1]))
    rivals, own = (values.clamp(min=1e-37).log() for values in (scores.gather(1, rival), scores[targets]))
    live = top > 0
    count = live.sum(1, keepdim=True).clamp(min=1)
    spread = ((rivals - (rivals * live).sum(1, keepdim=True) / count).square() * live).sum(1, keepdim=True) / count
    row = targets[0]
    ahead = torch.sigmoid(4 * (rivals[row] - own[:, None]) / (spread[row] + 1e-8).sqrt()) * live[row]
    return (1 + ahead.sum(1)).rsqrt()


@contextmanager
def _frozen(solver: CalibratedCQD) -> Iterator[None]:
    """Gradients reach the adapter alone, and a narrow beam keeps the steps cheap."""
    parameters = [parameter for parameter in solver.parameters() if parameter.requires_grad]
    beam, solver.beam = solver.beam, min(solver.beam, TRAINING_BEAM)
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        with evaluating(solver), torch.enable_grad():
            yield
    finally:
        solver.beam = beam
        for parameter in parameters:
            parameter.requires_grad_(True)
