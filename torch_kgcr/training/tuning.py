"""Choosing a solver's settings on validation queries."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from torch_kgcr import distributed
from torch_kgcr.evaluation.comparison import TOTALS
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.nn import CalibratedCQD, Predictor, Solver, make_solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.solvers.factory import new_solver
from torch_kgcr.progress import track
from torch_kgcr.training.adapters import learn_adapters
from torch_kgcr.training.objective import Objective, validation_sets


def tune_solver(
    name: str,
    model: Predictor,
    kg: KnowledgeGraph,
    queries: QuerySet | Mapping[str, QuerySet],
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    objective: str = "balanced",
    full_weight: float = 1.0,
    grid_queries: int = 100,
    adapter_steps: int = 0,
    seed: int = 0,
    progress: bool = False,
    **fixed: Any,
) -> tuple[dict[str, Any], float]:
    """Searches a solver's settings one at a time, keeping each winner.

    For ``calibrated``, it can then learn adapters on most of the queries, and keep those that win on the rest.

    Args:
        name: ``cqd``, ``cqd-hybrid``, ``qto``, ``fit``, ``calibrated`` or a registered name.
        model: The link predictor.
        kg: The graph.
        queries: Validation queries, from ``sample_queries(kg, split="val")``, whose MRR counts.
            With ``{"mrr": classic, "matched_mrr": balanced}``, the mean of the two counts, each as a
            :class:`~torch_kgcr.evaluation.Comparison` has it. That gives one setting for classic and +H sets alike.
        grid: The values to try for each setting. By default, the ``grid`` of the solver's class.
        objective: For one set, the row whose MRR counts, averaged over types: ``"balanced"`` or ``"all"``.
        full_weight: How many times full-inference pairs count in it.
        grid_queries: The search, and the MRR that is returned, use this many queries of each type.
        adapter_steps: The gradient steps of each adapter, such as 40. With 0, none is learned.
        seed: The random seed for choosing queries and for training the adapters.
        progress: Whether to show a bar.
        fixed: Settings to pass to the solver as they are.

    Returns:
        The winning settings, which :func:`~torch_kgcr.nn.make_solver` takes, and their validation MRR.
    """
    sets = validation_sets(queries)
    rows = {"mrr": objective} if isinstance(queries, QuerySet) else TOTALS
    solver = (make_solver if isinstance(model, Solver) else new_solver)(name, model, kg.train, **fixed)
    check_no_leak(solver, kg, "val")
    index, generator = kg.index("val"), torch.Generator().manual_seed(seed)

    def shuffled(part: QuerySet) -> list[Tensor]:
        return [batch.position[torch.randperm(len(batch), generator=generator, device="cpu")] for batch in part.batches]

    some = {
        metric: part[torch.cat([order[:grid_queries] for order in shuffled(part)])] for metric, part in sets.items()
    }
    mrr = Objective(index, some, rows, full_weight)
    grid = {key: values for key, values in (solver.grid if grid is None else grid).items() if key not in fixed}
    for key, values in grid.items():
        if getattr(solver, key) not in values:
            setattr(solver, key, values[len(values) // 2])

    best = mrr(solver)
    trials = [(key, value) for key, values in grid.items() for value in values if value != getattr(solver, key)]
    for key, value in track(trials, f"Tuning {name}", progress and distributed.rank() == 0):
        before = getattr(solver, key)
        setattr(solver, key, value)
        if (score := mrr(solver)) > best:
            best = score
        else:
            setattr(solver, key, before)
    settings = {key: getattr(solver, key) for key in grid}
    if isinstance(solver, CalibratedCQD) and adapter_steps:
        solver.adapters = deepcopy(solver.adapters)  # It may share them with the solver that was given.
        whole, shown = Objective(index, sets, rows, full_weight), progress and distributed.rank() == 0
        orders = shuffled(whole.ranker.audit.queries)
        learn_adapters(solver, whole.ranker, orders, whole.weights, adapter_steps, seed, shown)
        settings["adapters"], best = {kind: value.tolist() for kind, value in solver.adapters.items()}, mrr(solver)
    return settings, best


def tune_solvers(
    model: Predictor,
    kg: KnowledgeGraph,
    queries: QuerySet | Mapping[str, QuerySet],
    names: Iterable[str] = ("cqd", "cqd-hybrid", "qto", "calibrated"),
    **options: Any,
) -> dict[str, dict[str, Any]]:
    """Tunes several solvers alike.

    Args:
        model: The link predictor.
        kg: The graph.
        queries: Validation queries.
        names: The solvers.
        options: The other arguments of :func:`tune_solver`.

    Returns:
        The settings of each solver by its name, with the best solver first.
    """
    results = {name: tune_solver(name, model, kg, queries, **options) for name in names}
    return {name: results[name][0] for name in sorted(results, key=lambda name: -results[name][1])}
