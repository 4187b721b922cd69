"""Training a solver on queries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim.lr_scheduler import MultiStepLR

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.graph import KnowledgeGraph, QuerySet, TripleIndex
from torch_kgcr.nn import Solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.recipe import Recipe, Schedule
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import build, name_of
from torch_kgcr.storage import digest
from torch_kgcr.symbolic import answers, sample_queries
from torch_kgcr.symbolic.audit import audit_on
from torch_kgcr.training.loop import Task, Trainer
from torch_kgcr.training.objective import pair_weights
from torch_kgcr.training.optimizer import OptimizerFactory, pop_factory

S = TypeVar("S", bound=Solver)
# As in BetaE's training sets, each of these types has ten times as many queries as each of those with negation.
_POSITIVE, _NEGATED = ("1p", "2p", "3p", "2i", "3i"), ("2in", "3in", "inp", "pin", "pni")
_FEW, _REUSE = 2000, 4  # Drawing a query costs as much as a step on it, so past a few, each serves several steps.


class QueryTask(Task):
    """A solver's own loss, on given training queries or on new ones in each epoch."""

    def __init__(
        self, solver: Solver, kg: KnowledgeGraph, queries: QuerySet | None, val: QuerySet, recipe: Recipe
    ) -> None:
        self.module, self.solver, self.kg, self.given, self.recipe = solver, solver, kg, queries, recipe
        self.ranker = Ranker(index := kg.index("val"), audit_on(index, val))
        if len(self.ranker.audit) == 0:
            raise InputError("training needs validation queries with hard answers")
        self.weights = pair_weights(self.ranker.audit, "all").cpu()
        # BetaE's training sets have as many queries of each positive type as there are 1p queries.
        whole = int(5.5 * len(TripleIndex(kg.train).keys)) if queries is None else len(queries)
        self.steps = recipe.batches.max_steps or -(-whole // recipe.batches.batch_size)
        self.examples = whole if recipe.batches.max_steps is None else self.steps * recipe.batches.batch_size

    def batches(self, epoch: int) -> Sequence[Tensor]:
        # The answers come from the training links, whatever a set lists.
        chosen = self._drawn() if self.given is None else self.given[self._shuffled(len(self.given))[: self.examples]]
        self.queries = QuerySet(chosen.batches, pairs := answers(chosen, self.kg.train), split="train")
        self.num_answers = torch.bincount(pairs[0], minlength=len(chosen))
        if len(answered := self.num_answers.nonzero()[:, 0]) == 0:
            raise InputError("training needs queries that have answers on the training links")
        order = torch.cat([self._shuffled(len(answered)) for _ in range(-(-self.examples // len(answered)))])
        return answered[order[: self.examples]].split(self.recipe.batches.batch_size)

    def _shuffled(self, count: int) -> Tensor:
        return torch.randperm(count, device="cpu").to(self.kg.device)

    def _drawn(self) -> QuerySet:
        seed, each = int(torch.randint(2**31, (), device="cpu")), 2 * self.examples // 11
        each = min(each, max(_FEW, each // _REUSE), 150_000)
        draw = partial(sample_queries, self.kg, split="train", seed=seed)
        return QuerySet.cat([draw(_POSITIVE, num_queries=max(1, each)), draw(_NEGATED, num_queries=max(1, each // 10))])

    @contextmanager
    def step(self, batch: Tensor) -> Iterator[None]:
        self.mean_weight = self.solver.query_weights(self.num_answers[batch]).mean()
        yield

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        solver, queries = self.solver, self.queries[batch]
        weight = solver.query_weights(self.num_answers[batch]) / (self.mean_weight * len(batch))
        with solver.caching():
            for group in solver.groups(queries):
                position = torch.cat([part.position for part in group])
                yield (solver.loss(queries[position]) * weight[position]).sum()

    def validate(self, module: Module) -> float:
        return float((self.weights / self.ranker.ranks(module)[:, 0]).sum())

    def identity(self, seed: int) -> str:
        sets = [part for part in (self.given, self.ranker.audit.queries) if part is not None]
        tensors = [column for part in sets for b in part.batches for column in (b.anchors, b.relations, b.inverse)]
        about = [super().identity(seed), self.recipe.settings() | {"epochs": 0}, [part.types for part in sets]]
        return digest(about, [*tensors, *self.ranker.index.buffers()])


def train_solver(
    solver: S,
    kg: KnowledgeGraph,
    queries: QuerySet | None = None,
    val: QuerySet | None = None,
    *,
    batch_size: int = 256,
    max_steps: int | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **schedule: Any,
) -> S:
    """Trains a solver's parameters in place, by its :meth:`~torch_kgcr.nn.Solver.loss` on training queries.

    Args:
        solver: A solver whose scores are differentiable. If it has no links yet, it reads ``kg.train``.
        kg: The graph.
        queries: Training queries, from ``sample_queries(kg, split="train")``. By default each epoch draws new ones,
            of BetaE's ten training types.
        val: Validation queries, from ``sample_queries(kg, split="val")``. By default, 50 classic ones of each type.
        batch_size: The queries in a step, over all processes.
        max_steps: The steps of an epoch. By default one pass over the queries, or over as many as BetaE would draw.
        seed: The random seed for every draw.
        checkpoint: A file that is written after each epoch. The same run resumes from it, to the same result.
        progress: Whether to show a bar.
        schedule: Settings of a :class:`Schedule`. The default is 10 epochs of Adam at a rate of 0.001. ``optimizer``
            may also be a class of ``torch.optim``, or a function from parameters to an optimiser.

    Returns:
        The solver, as it was in its best epoch by validation MRR, with a :class:`Record` as its ``record``.
        After Ctrl-C, the best so far, with ``record.interrupted`` set.
    """
    require_positive(batch_size=batch_size)
    optimizer = pop_factory(schedule)
    chosen = asdict(build(Schedule, {"epochs": 10, "optimizer": "adam", "lr": 1e-3}, **schedule))
    recipe = Recipe(name_of(solver) or type(solver).__name__, batch_size=batch_size, max_steps=max_steps, **chosen)
    return run_recipe(solver, kg, recipe, queries, val, seed, optimizer, checkpoint, progress)


def run_recipe(
    solver: S,
    kg: KnowledgeGraph,
    recipe: Recipe,
    queries: QuerySet | None,
    val: QuerySet | None,
    seed: int,
    optimizer: OptimizerFactory | None,
    checkpoint: str | Path | None,
    progress: bool,
) -> S:
    """:func:`train_solver` by a whole recipe."""
    for part, split in ((queries, "train"), (val, "val")):
        if part is not None and part.split != split:
            raise InputError(
                f"training takes queries for train and val, and those given for {split} are for {part.split}"
            )
    for batch in (batch for batch in (queries.batches if queries else ()) if not batch.shape.is_tree):
        raise InputError(f"a solver is trained on trees, and {batch.type} is none; leave that type out")
    check_no_leak(solver, kg, "val")
    own = recipe.querying
    if val is None:
        val = sample_queries(kg, sampling="classic", split="val", seed=seed, num_queries=own.val_queries)
    bound = solver if solver.is_bound else solver.bind(kg.train)
    task = QueryTask(bound, kg, None if queries is None else kg.encode(queries), kg.encode(val), recipe)
    steps = [round(share * task.steps * recipe.schedule.epochs) for share in own.milestones]
    scheduler = partial(MultiStepLR, milestones=steps, gamma=own.decay) if steps else None
    trainer, interrupted = Trainer(task, recipe.schedule, seed, optimizer, scheduler), False
    try:
        trainer.run(checkpoint=checkpoint, progress=progress)
    except KeyboardInterrupt:
        if not trainer.history:
            raise
        interrupted = True
    solver.load_state_dict(trainer.best().state_dict())
    solver.record = Record.of(kg, recipe, history=trainer.history, interrupted=interrupted, inductive=solver.inductive)
    return solver.eval()
