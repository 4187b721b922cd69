"""Comparing solvers on the same queries."""

import os
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import torch

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation import Comparison, evaluate_queries
from torch_kgcr.evaluation.comparison import BASELINES, MEAN
from torch_kgcr.evaluation.queries import Scores, check_scores
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.io.scores import ordered_scores
from torch_kgcr.nn import CQD, BeamSearch, Predictor, Solver, make_solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.registry import saved_settings, solver_named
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
            2,000 entities, ``qto`` and, for query graphs, ``fit``. With several models, a name is ``model/solver``.
            Of a fusion, a published solver takes the bare predictor, and as ``"cqd (fusion)"`` and so on the whole.
        scores: ``.npy`` files of scores made elsewhere. Or, by name, anything that
            :func:`~torch_kgcr.evaluate_queries` takes.
        tune: Whether to choose the settings of every solver first, on the same validation queries.
        published: A benchmark of :func:`~torch_kgcr.report.published_mrr`, whose rows to set beside ours.
        settings: Settings of every solver that has them, such as ``beam``.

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
    from torch_kgcr.report.comparisons import published_mrr, unlike_published  # It loads matplotlib.

    clock, theirs, given = Clock(), None if published is None else published_mrr(published), _named(scores)
    if not (models := _named(models)) and not given:
        raise InputError("give at least one --model, or --scores made elsewhere")
    if tune:
        methods.check_tunable(split)
    loaded, kg = _on_one_graph(models, common.graph_of(graph), fixed=bool(given) or isinstance(queries, QuerySet))
    plan = _plan(loaded, solvers or methods.search_solvers(kg))
    if (tune or set(solvers or ()) - set(BASELINES)) and not any(solver for solver, _ in plan.values()):
        raise InputError("--solvers and --tune need a link predictor as --model, and not only saved solvers or scores")
    for name in (plan.keys() & given.keys()) | ({*plan, *given} & {*BASELINES, "type"}):
        raise InputError(f"a compared method cannot be called {name!r}, which is taken; rename its file")

    report = common.new_report(kg, published=theirs)
    with common.reporting(out, report), common.remembering(*loaded.values()):
        listed = common.published(kg, queries, None, split)
        if listed is None and not all(map(callable, given.values())):
            raise InputError("--scores needs the queries that were scored: pass --queries, or a GRAPH that holds them")
        if listed is None and theirs is not None and sampling != "plus-h":
            raise InputError("the published figures compare with +H queries only; pass --sampling plus-h")
        if listed is None:
            chosen = common.sample(kg, types, pairs, split=split, sampling=sampling, seed=seed, progress=progress)
        else:
            chosen = listed if types is None else listed.select(types)
        for name, method in given.items():
            if isinstance(method, str | os.PathLike):
                given[name] = method = ordered_scores(Path(method), kg, chosen, listed)
            if listed is not None and not callable(method) and len(method) == len(listed) > len(chosen):
                rows = torch.cat([batch.position for batch in listed.batches if batch.type in chosen.types])
                given[name] = method = method[rows.sort().values.cpu().numpy()]
                if method.ndim == 3 and chosen.arity < listed.arity:
                    given[name] = method[:, : chosen.arity] if chosen.arity > 1 else method[:, 0]
            check_scores(given[name], chosen, kg, f"the scores {name!r}")

        plan = _plan(loaded, solvers or methods.search_solvers(kg, chosen))
        val = methods.tuning_queries(kg, chosen.types, pairs, seed=seed, progress=progress) if tune else None
        takes = {name: signature(solver_named(s) if s else type(model)).parameters for name, (s, model) in plan.items()}
        ours, taken = {}, {key for own in takes.values() for key in own}  # A setting that none has is refused.
        for name, (solver, model) in plan.items():
            own = {key: value for key, value in settings.items() if key in takes[name] or (solver and key not in taken)}
            if solver and val:
                own |= tune_solver(solver, model, kg, val, seed=seed, progress=progress, **own)[0]
            ours[name] = make_solver(solver, model, kg.observed(split), **own)
            try:
                check_no_leak(ours[name], kg, split)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        cqd = next((solver for solver in ours.values() if type(solver) is CQD), None)
        predictors = (
            model.predictor if isinstance(model, BeamSearch) else model
            for model in loaded.values()
            if isinstance(model, BeamSearch) or not isinstance(model, Solver)
        )
        baselines = methods.baselines(kg, split, next(predictors, None), cqd)

        report.predictors = methods.predictor_kinds(ours)
        summary: dict[str, Any] = {"solvers": {}}
        clock.lap({})
        for name, method in (ours | given | baselines).items():
            results = report.solvers[name] = evaluate_queries(method, chosen, kg, split, seed=seed, progress=progress)
            flag = common.partial_flag(plan[name][1] if name in plan else None)
            used: dict[str, Any] = {"settings": saved_settings(method)} if isinstance(method, BeamSearch) else {}
            used |= report.predictor_of(name)
            summary["solvers"][name] = clock.lap({"solver": name} | results.summary() | used | flag)
            summary |= flag
        common.note_stale(results)
        report.audit, report.comparison = results.audit, Comparison(report.solvers, seed=seed)
        report.caveats += [] if published is None else unlike_published(published, kg, results.audit)
        report.caveats += {note for model in loaded.values() for note in common.pretraining_note(model)}
        report.caveats += methods.unrolling_note(ours | baselines, chosen)
        if loaded and split_name(split) == "val":
            report.caveats.append("Models are chosen, calibrated and tuned on validation links, so these flatter them.")
    summary["means"] = [row for row in report.comparison.rows() if row["type"] == MEAN]
    summary |= {"differences": report.comparison.differences(), "caveats": report.caveats}
    return clock.result(summary, report)


def _plan(models: Mapping[str, Predictor], solvers: Sequence[str]) -> dict[str, tuple[str | None, Predictor]]:
    """The name of each method, with its solver and its model. A model that is a solver needs no other."""
    solvers = [name for name in solvers if name not in BASELINES]
    plan: dict[str, tuple[str | None, Predictor]] = {}
    for name in solvers:
        solver_named(name)
    for label, model in models.items():
        if isinstance(model, Solver):
            plan[label] = None, model
            continue
        for solver in solvers:
            for name, predictor in methods.on_predictors(solver, model).items():
                plan[f"{label}/{name}" if len(models) > 1 else name] = solver, predictor
    return plan


def _named(items: Any) -> dict[str, Any]:
    """Things by the names of their files or classes. Where those repeat, by their folders or else their numbers."""
    if isinstance(items, Mapping):
        return dict(items)
    items = list(items) if isinstance(items, list | tuple) else [items]
    paths = [Path(item if isinstance(item, str | os.PathLike) else type(item).__name__) for item in items]
    stems, folders = [path.stem for path in paths], [path.parent.name or path.stem for path in paths]
    numbered = [f"{stem} {i + 1}" for i, stem in enumerate(stems)]
    return dict(
        zip(next(names for names in (stems, folders, numbered) if len(set(names)) == len(items)), items, strict=True)
    )


def _on_one_graph(
    models: Mapping[str, Model], kg: KnowledgeGraph, fixed: bool
) -> tuple[dict[str, Predictor], KnowledgeGraph]:
    """The models, and the graph under their ids. With ``fixed``, its own ids are in use already."""
    loaded = {}
    for name, model in models.items():
        loaded[name], aligned = common.model_of(model, kg)
        if (aligned.entities, aligned.relations) != (kg.entities, kg.relations) and (fixed or len(loaded) > 1):
            raise InputError(
                f"the model {name!r} numbers the graph's names differently from the rest of the comparison; "
                "train every model on the GRAPH that you compare on"
            )
        kg = aligned
    return loaded, kg
