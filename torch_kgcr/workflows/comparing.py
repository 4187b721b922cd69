"""Comparing solvers on the same queries."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation import Comparison, evaluate_queries
from torch_kgcr.evaluation.comparison import BASELINES, MEAN
from torch_kgcr.evaluation.queries import Scores, check_scores
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.io.scores import read_scores
from torch_kgcr.nn import Predictor, Solver, make_solver
from torch_kgcr.nn.registry import class_named
from torch_kgcr.training import tune_solver
from torch_kgcr.workflows import common, methods
from torch_kgcr.workflows.common import Clock, Graph, Model, PathLike, Result


def compare(
    graph: Graph,
    models: Model | Sequence[Model] | Mapping[str, Model] = (),
    queries: QuerySet | PathLike | None = None,
    *,
    solvers: Sequence[str] | None = None,
    scores: PathLike | Sequence[PathLike] | Mapping[str, Scores | PathLike] = (),
    types: Sequence[str] | None = None,
    split: str = "test",
    pairs: int = 1000,
    sampling: str = "balanced",
    tune: bool = False,
    published: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Runs several solvers and three baselines on the same queries, and tests their differences: ``kgcr compare``.

    The other arguments are those of :func:`evaluate`.

    Args:
        graph: The graph, or its source.
        models: Predictors and solvers, or their files. The keys of a dictionary name them.
        queries: The queries, or their file or folder. By default those of the graph's own folder, or else a sample.
        solvers: The solvers to run on each predictor. By default ``cqd``, ``cqd-hybrid``, ``calibrated`` and, up to
            2,000 entities, ``qto``. With several models, their names are ``model/solver``.
        scores: ``.npy`` files of scores made elsewhere. Or, by name, anything that
            :func:`~torch_kgcr.evaluate_queries` takes.
        tune: Whether to choose the settings of every solver first, on the same validation queries.
        published: A benchmark of :func:`~torch_kgcr.report.published_mrr`, whose rows to set beside ours.
        settings: Settings of every solver that runs on a predictor, such as ``beam``.

    Returns:
        A summary with each of the ``solvers`` as :func:`evaluate` gives it, their ``means`` over the types, and the
        ``differences`` of a :class:`~torch_kgcr.evaluation.Comparison`, which is ``report.comparison``.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> model = train(kg, "n3", hidden_channels=32, epochs=2)
        >>> list(compare(kg, model, solvers=["cqd", "qto"], types=["2i"], pairs=50).summary["solvers"])
        ['cqd', 'qto', 'frequency', 'paths', 'distrust']
    """
    from torch_kgcr.report import published_mrr  # It loads matplotlib.

    clock, theirs, given = Clock(), None if published is None else published_mrr(published), _named(scores)
    if not (models := _named(models)) and not given:
        raise InputError("give at least one --model, or --scores made elsewhere")
    if tune:
        methods.check_tunable(split)
    loaded, kg = _on_one_graph(models, common.graph_of(graph), fixed=bool(given) or isinstance(queries, QuerySet))
    names = [name for name in solvers or methods.search_solvers(kg) if name not in BASELINES]
    for name in names:
        class_named(name, solver=True)
    plan: dict[str, tuple[str | None, Predictor]] = {}
    for label, model in loaded.items():
        for solver in [None] if isinstance(model, Solver) else names:
            plan[label if solver is None else f"{label}/{solver}" if len(loaded) > 1 else solver] = solver, model
    for name in (plan.keys() & given.keys()) | ({*plan, *given} & set(BASELINES)):
        raise InputError(f"two of the compared methods would be called {name!r}; rename its file")

    report = common.new_report(kg, published=theirs)
    with common.reporting(out, report):
        chosen = common.published(kg, queries, types, split)
        given = {name: read_scores(Path(s)) if isinstance(s, str | os.PathLike) else s for name, s in given.items()}
        if chosen is None and not all(map(callable, given.values())):
            raise InputError("--scores needs the queries that were scored: pass --queries, or a GRAPH that holds them")
        if chosen is None and theirs is not None and sampling != "plus-h":
            raise InputError("the published figures compare with +H queries only; pass --sampling plus-h")
        chosen = chosen or common.sample(kg, types, pairs, split=split, sampling=sampling, seed=seed, progress=progress)
        for name, method in given.items():
            check_scores(method, chosen, kg, f"the scores {name!r}")
        val = methods.tuning_queries(kg, chosen.types, pairs, seed=seed, progress=progress) if tune and plan else None

        def built(solver: str | None, model: Predictor) -> Solver:
            if solver is None:
                return make_solver(None, model, kg.observed(split))
            tuned = (
                {} if val is None else tune_solver(solver, model, kg, val, seed=seed, progress=progress, **settings)[0]
            )
            return make_solver(solver, model, kg.observed(split), **tuned, **settings)

        ours = {name: built(*how) for name, how in plan.items()}
        cqd = next((ours[name] for name, (solver, _) in plan.items() if solver == "cqd"), None)
        predictor = next((model for model in loaded.values() if not isinstance(model, Solver)), None)
        summary: dict[str, Any] = {"solvers": {}}
        clock.lap({})
        for name, method in (ours | given | methods.baselines(kg, split, predictor, cqd)).items():
            results = report.solvers[name] = evaluate_queries(method, chosen, kg, split, seed=seed, progress=progress)
            flag = common.partial_flag(plan[name][1] if name in plan else None)
            summary["solvers"][name] = clock.lap({"solver": name, "rows": results.rows()} | flag)
            summary |= flag
        common.note_stale(results)
        report.audit, report.comparison = results.audit, Comparison(report.solvers, seed=seed)
    summary["means"] = [row for row in report.comparison.rows() if row["type"] == MEAN]
    return clock.result(summary | {"differences": report.comparison.differences()}, report)


def _named(items: Any) -> dict[str, Any]:
    """Things by the names of their files or classes. Where those repeat, by their whole paths or their numbers."""
    if isinstance(items, Mapping):
        return dict(items)
    items = list(items) if isinstance(items, list | tuple) else [items]
    is_path = [isinstance(item, str | os.PathLike) for item in items]
    short = [Path(item).stem if path else type(item).__name__ for item, path in zip(items, is_path, strict=True)]
    long = [str(item) if is_path[i] else f"{short[i]} {i + 1}" for i, item in enumerate(items)]
    return dict(zip(short if len(set(short)) == len(short) else long, items, strict=True))


def _on_one_graph(
    models: Mapping[str, Model], kg: KnowledgeGraph, fixed: bool
) -> tuple[dict[str, Predictor], KnowledgeGraph]:
    """The models, and the graph under their ids. With ``fixed``, its own ids are in use already."""
    loaded = {}
    for name, model in models.items():
        loaded[name], aligned = common.model_of(model, kg)
        if aligned is not kg and (fixed or len(loaded) > 1):
            raise InputError(
                f"the model {name!r} numbers the graph's names differently from the rest of the comparison; "
                "train every model on the GRAPH that you compare on"
            )
        kg = aligned
    return loaded, kg
