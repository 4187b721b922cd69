"""Training a solver on queries."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.nn import Solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.recipe import Recipe, Schedule
from torch_kgcr.nn.record import Record
from torch_kgcr.nn.registry import build, name_of
from torch_kgcr.storage import digest
from torch_kgcr.symbolic import answers
from torch_kgcr.symbolic.audit import audit_on
from torch_kgcr.training.cross_entropy import cross_entropy
from torch_kgcr.training.loop import Task, Trainer
from torch_kgcr.training.objective import pair_weights

S = TypeVar("S", bound=Solver)


class QueryTask(Task):
    """Cross-entropy of each training query's answers among all entities. A query's answers share a weight of 1."""

    def __init__(self, solver: Solver, kg: KnowledgeGraph, queries: QuerySet, val: QuerySet, recipe: Recipe) -> None:
        self.module, self.solver, self.recipe = solver, solver, recipe
        # The answers come from the training links, whatever the set lists.
        self.queries = QuerySet(queries.batches, answers(queries, kg.train))
        self.answered = self.queries.hard[0].unique()  # type: ignore[index]
        self.ranker = Ranker(index := kg.index("val"), audit_on(index, val))
        if len(self.answered) == 0 or len(self.ranker.audit) == 0:
            raise InputError("training needs queries with answers, and validation queries with hard answers")
        self.weights = pair_weights(self.ranker.audit, "all").cpu()

    def batches(self, epoch: int) -> Sequence[Tensor]:
        return self.answered[torch.randperm(len(self.answered), device="cpu")].split(self.recipe.batches.batch_size)

    def losses(self, batch: Tensor) -> Iterator[Tensor]:
        queries = self.queries[batch]
        row, answer = queries.hard
        scores = self.solver.logits(self.solver(QuerySet(queries.batches)))
        yield cross_entropy(scores, row, answer, 1 / (len(batch) * row.bincount()[row]))

    def validate(self, module: Module) -> float:
        return float((self.weights / self.ranker.ranks(module)[:, 0]).sum())

    def identity(self, seed: int) -> str:
        sets = (self.queries, self.ranker.audit.queries)
        tensors = [column for part in sets for b in part.batches for column in (b.anchors, b.relations, b.inverse)]
        about = [super().identity(seed), self.recipe.settings() | {"epochs": 0}, [part.types for part in sets]]
        return digest(about, [*tensors, *self.ranker.index.buffers()])


def train_solver(
    solver: S,
    kg: KnowledgeGraph,
    queries: QuerySet,
    val: QuerySet,
    *,
    batch_size: int = 256,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: bool = False,
    **schedule: Any,
) -> S:
    """Trains a solver's parameters in place, by the cross-entropy of the answers of training queries.

    Args:
        solver: A solver whose scores are differentiable. If it has no links yet, it reads ``kg.train``.
        kg: The graph.
        queries: Training queries, from ``sample_queries(kg, split="train")``.
        val: Validation queries, from ``sample_queries(kg, split="val")``.
        batch_size: The queries in a step, over all processes.
        seed: The random seed for every draw.
        checkpoint: A file that is written after each epoch. The same run resumes from it, to the same result.
        progress: Whether to show a bar.
        schedule: Settings of a :class:`Schedule`. The default is 10 epochs of Adam at a rate of 0.001. ``optimizer``
            may also be a class of ``torch.optim``, or a function from parameters to an optimiser.

    Returns:
        The solver, as it was in its best epoch by validation MRR, with a :class:`Record` as its ``record``.
        After Ctrl-C, the best so far, with ``record.interrupted`` set.
    """
    if (queries.split, val.split) != ("train", "val"):
        raise InputError(f"training takes queries for train and val, and these are for {queries.split} and {val.split}")
    require_positive(batch_size=batch_size)
    check_no_leak(solver, kg, "val")
    optimizer = schedule.pop("optimizer") if callable(schedule.get("optimizer")) else None
    chosen = build(Schedule, {"epochs": 10, "optimizer": "adam", "lr": 1e-3}, **schedule)
    recipe = Recipe(name_of(solver) or type(solver).__name__, batch_size=batch_size, **asdict(chosen))
    task = QueryTask(solver if solver.is_bound else solver.bind(kg.train), kg, kg.encode(queries), val, recipe)
    trainer, interrupted = Trainer(task, chosen, seed, optimizer), False
    try:
        trainer.run(checkpoint=checkpoint, progress=progress)
    except KeyboardInterrupt:
        if not trainer.history:
            raise
        interrupted = True
    solver.load_state_dict(trainer.best().state_dict())
    solver.record = Record.of(kg, recipe, history=trainer.history, interrupted=interrupted)
    return solver.eval()
