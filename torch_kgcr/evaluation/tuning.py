"""Choosing a solver's settings on validation queries."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from torch_kgcr.errors import InputError, unknown
from torch_kgcr.evaluation.adapters import learn_adapters, pair_weights
from torch_kgcr.evaluation.links import check_model
from torch_kgcr.evaluation.queries import Ranker
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.nn.solvers import SOLVERS, CalibratedCQD
from torch_kgcr.nn.solvers.cqd import NORMALIZATIONS
from torch_kgcr.nn.solvers.fuzzy import T_NORMS
from torch_kgcr.progress import track
from torch_kgcr.symbolic.audit import audit_on

_BEAMS = (8, 32, 128)
GRIDS: dict[str, dict[str, Sequence[Any]]] = {
    "cqd": {"normalization": NORMALIZATIONS, "t_norm": tuple(T_NORMS), "beam": _BEAMS},
    "cqd-hybrid": {"normalization": NORMALIZATIONS, "t_norm": tuple(T_NORMS), "beam": _BEAMS},
    "qto": {"t_norm": tuple(T_NORMS), "negation_scale": (3.0, 6.0)},
    "calibrated": {"observed_weight": (0.05, 0.2, 0.8), "t_norm": tuple(T_NORMS), "beam": _BEAMS},
}


def tune_solver(
    name: str,
    model: Any,
    kg: KnowledgeGraph,
    queries: QuerySet,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    objective: str = "balanced",
    full_weight: float = 1.0,
    grid_queries: int = 100,
    adapter_steps: int = 40,
    seed: int = 0,
    progress: bool = False,
    **fixed: Any,
) -> tuple[dict[str, Any], float]:
    """Searches a solver's settings one at a time, keeping each winner, and returns them with their MRR.

    For ``calibrated``, adapters are then learned on most of the queries, and kept where they win on the rest.

    Args:
        name: ``cqd``, ``cqd-hybrid``, ``qto`` or ``calibrated``.
        model: The link predictor.
        kg: The graph.
        queries: Validation queries, from ``sample_queries(kg, split="val")``.
        grid: The values to try for each setting. By default beam, t-norm and normalisation, where the solver has them.
        objective: The row whose MRR counts, averaged over types: ``"balanced"`` or ``"all"``.
        full_weight: How many times full-inference pairs count in it.
        grid_queries: The search, and the MRR that is returned, use this many queries of each type.
        adapter_steps: The gradient steps of each adapter. With 0, none is learned.
        seed: Decides which, and the adapters' batches.
        progress: Whether to show a bar.
        fixed: Settings to pass to the solver as they are.
    """
    if queries.split != "val":
        raise InputError(f"settings are chosen on validation queries, and these are for {queries.split}")
    if name not in SOLVERS:
        raise unknown("solver", name, SOLVERS)
    if len(queries) == 0:
        raise InputError("there are no validation queries to choose settings on; try simpler types")
    check_model(model, kg)
    index = kg.index("val")
    generator = torch.Generator().manual_seed(seed)
    shuffled = [batch.position[torch.randperm(len(batch), generator=generator)] for batch in queries.batches]
    ranker = Ranker(index, audit_on(index, queries[torch.cat([part[:grid_queries] for part in shuffled])]))
    weights = pair_weights(ranker.audit, objective, full_weight).cpu()
    solver = SOLVERS[name](model, kg.train, **fixed)  # type: ignore[call-arg]
    grid = {key: values for key, values in (GRIDS[name] if grid is None else grid).items() if key not in fixed}
    for key, values in grid.items():
        if getattr(solver, key) not in values:
            setattr(solver, key, values[len(values) // 2])

    def mrr() -> float:
        return float((weights / ranker.ranks(solver)).sum())

    best = mrr()
    trials = [(key, value) for key, values in grid.items() for value in values if value != getattr(solver, key)]
    for key, value in track(trials, f"Tuning {name}", progress):
        before = getattr(solver, key)
        setattr(solver, key, value)
        if (score := mrr()) > best:
            best = score
        else:
            setattr(solver, key, before)
    settings = {key: getattr(solver, key) for key in grid}
    if isinstance(solver, CalibratedCQD) and adapter_steps:
        whole = Ranker(index, audit_on(index, queries))
        learn_adapters(
            solver, whole, shuffled, pair_weights(whole.audit, objective, full_weight), adapter_steps, seed, progress
        )
        settings["adapters"], best = {kind: value.tolist() for kind, value in solver.adapters.items()}, mrr()
    return settings, best


def tune_solvers(
    model: Any, kg: KnowledgeGraph, queries: QuerySet, names: Iterable[str] = tuple(SOLVERS), **options: Any
) -> dict[str, dict[str, Any]]:
    """:func:`tune_solver` for several solvers alike: the settings of each, with the best solver first."""
    results = {name: tune_solver(name, model, kg, queries, **options) for name in names}
    return {name: results[name][0] for name in sorted(results, key=lambda name: -results[name][1])}
