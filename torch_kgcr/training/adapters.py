"""Learning the calibrated solver's adapters on validation queries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ParameterList
from torch_geometric.utils import scatter

from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.graph import QueryBatch, QuerySet
from torch_kgcr.memory import chunks, fitting
from torch_kgcr.nn import CalibratedCQD
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.recipe import Schedule
from torch_kgcr.nn.solvers.search.calibrated import ADAPTER
from torch_kgcr.progress import track
from torch_kgcr.symbolic.gaps import NEVER, gaps
from torch_kgcr.training.loop import Task, Trainer

BATCH_SIZE = 24
LEARNING_RATE = 0.12
TRAINING_BEAM = 16
NEGATIVES = 256


def learn_adapters(
    solver: CalibratedCQD, ranker: Ranker, orders: list[Tensor], weights: Tensor, steps: int, seed: int, progress: bool
) -> None:
    """Gives the solver an adapter for each query type where one beats none on queries that it has not seen.

    ``orders`` has the shuffled positions of each type's queries. The first ones are held out.
    ``weights`` are the objective's: ``[M, 2]``, on each pair's reciprocal rank and reciprocal matched rank.
    """
    weights, generator = weights.float(), torch.Generator().manual_seed(seed)
    for batch, order in track(
        list(zip(ranker.audit.queries.batches, orders, strict=True)), "Learning adapters", progress
    ):
        known, row = batch.position.sort()
        batch = batch[row[torch.searchsorted(known, order.to(known.device))]]
        batch = batch[torch.isin(batch.position, ranker.audit.query[weights.any(1)])]
        if len(batch) < 8 or not batch.shape.is_tree:
            continue
        held_out = min(len(batch) // 3, 300)
        task = AdapterTask(solver, ranker, weights, batch[held_out:], batch[:held_out], steps, generator)
        adam = partial(torch.optim.Adam, lr=LEARNING_RATE, betas=(0.8, 0.95))
        decay = partial(torch.optim.lr_scheduler.LinearLR, start_factor=1.0, end_factor=0.05, total_iters=steps)
        trainer = Trainer(task, Schedule(epochs=1), seed, adam, decay)
        trainer.run()
        solver.adapters[batch.type].requires_grad_(False)
        if not trainer.best_score > 0:
            del solver.adapters[batch.type]


class AdapterTask(Task):
    """Learns one query type's adapter on some queries, and validates it on others against no adapter."""

    def __init__(
        self,
        solver: CalibratedCQD,
        ranker: Ranker,
        weights: Tensor,
        learning: QueryBatch,
        choosing: QueryBatch,
        steps: int,
        generator: torch.Generator,
    ) -> None:
        self.solver, self.ranker, self.weights, self.learning, self.choosing = (
            solver,
            ranker,
            weights,
            learning,
            choosing,
        )
        self.draws = torch.randint(len(learning), (steps, BATCH_SIZE), generator=generator, device="cpu")
        if learning.type in solver.adapters:
            del solver.adapters[learning.type]
        self.plain = self._shares()
        self.adapter = Parameter(torch.zeros(learning.relations.shape[1], len(ADAPTER), device=solver.observed.device))
        solver.adapters[learning.type], self.module = self.adapter, ParameterList([self.adapter])

    def batches(self, epoch: int) -> Sequence[Tensor]:
        return [rows.unique().to(self.weights.device) for rows in self.draws]

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        solver, weights = self.solver, self.weights
        with _frozen(solver, self.adapter), solver.caching():
            query_bytes = 4 * solver.num_nodes * len(self.adapter) * (TRAINING_BEAM + 16)
            for rows in batch.split(fitting(query_bytes, solver.observed.device)):
                pair, targets, true = self.ranker.pairs(self.learning[rows])
                scores = solver(QuerySet([self.learning[rows].renumbered()]))
                matched, gap = weights[pair, 1] > 0, gaps(self.ranker.index, self.learning[rows])
                reciprocal = _soft_reciprocal_ranks(scores, targets, true, gap, matched)
                yield -(weights[pair].sum(1) * reciprocal).sum() / weights.sum(1).mean() / len(batch)

    def validate(self, module: Module) -> float:
        """The mean gain of a query, less half its standard error."""
        gain = self._shares() - self.plain
        return float(gain.mean() - gain.std() / len(gain) ** 0.5 / 2)

    def _shares(self) -> Tensor:
        """What each of the queries that are held out adds to the objective."""
        solver, ranker, batch = self.solver, self.ranker, self.choosing
        with evaluating(solver), solver.caching():
            parts = [ranker.rank(solver, batch[rows]) for rows in chunks(len(batch), solver.queries_at_once(batch))]
        pair, ranks = map(torch.cat, zip(*parts, strict=True))
        return scatter(
            (self.weights.cpu()[pair] / ranks[:, :2]).sum(1),
            ranker.audit.query.cpu()[pair].unique(return_inverse=True)[1],
        )


def _soft_reciprocal_ranks(
    scores: Tensor, targets: tuple[Tensor, Tensor], true: tuple[Tensor, Tensor], gap: Tensor, matched: Tensor
) -> Tensor:
    """A smooth form of 1 / rank. Scores are in units of their spread, so sharpening gains nothing."""
    # The pairs of one query and gap have the same negatives, and so have those of one query that are not matched.
    width = NEVER + 2
    group, row = (targets[0] * width + (gap[targets] + 1) * matched).unique(return_inverse=True)
    query, wanted = group // width, group[:, None] % width - 1
    competing = scores.detach().index_put(true, scores.new_zeros(()))[query] * ((wanted < 0) | (gap[query] == wanted))
    top, negative = competing.topk(min(NEGATIVES, scores.shape[1]))
    negatives, own = (values.clamp(min=1e-37).log() for values in (scores[query[:, None], negative], scores[targets]))
    live = top > 0
    count = live.sum(1, keepdim=True).clamp(min=1)
    spread = ((negatives - (negatives * live).sum(1, keepdim=True) / count).square() * live).sum(
        1, keepdim=True
    ) / count
    ahead = torch.sigmoid(4 * (negatives[row] - own[:, None]) / (spread[row] + 1e-8).sqrt()) * live[row]
    return (1 + ahead.sum(1)).rsqrt()


@contextmanager
def _frozen(solver: CalibratedCQD, adapter: Tensor) -> Iterator[None]:
    """Gradients reach the adapter alone, and a narrow beam keeps the steps cheap."""
    parameters = [
        parameter for parameter in solver.parameters() if parameter.requires_grad and parameter is not adapter
    ]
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
