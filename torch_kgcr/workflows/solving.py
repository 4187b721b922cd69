"""Answering a benchmark's queries, and the whole experiment in one."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch_kgcr import explain
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation import Comparison, evaluate_queries
from torch_kgcr.evaluation.links import held_out_links
from torch_kgcr.evaluation.queries import Scores
from torch_kgcr.graph import QuerySet
from torch_kgcr.graph.knowledge_graph import split_name
from torch_kgcr.io.scores import ordered_scores
from torch_kgcr.nn import BeamSearch, Predictor, make_solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.registry import learns_from_queries
from torch_kgcr.nn.solvers.factory import default_solver
from torch_kgcr.symbolic import hardness, sample_queries
from torch_kgcr.training import Pipeline, Recipe, make_recipe, tune_solver, tune_solvers
from torch_kgcr.training.measuring import evaluate_splits, store_metrics
from torch_kgcr.workflows import common, methods
from torch_kgcr.workflows.benchmarks import audit_summary
from torch_kgcr.workflows.common import Clock, Graph, Model, PathLike, Result
from torch_kgcr.workflows.session import Session
from torch_kgcr.workflows.training import checkpoint_of, link_summary, model_file, running


def evaluate(
    graph: Graph,
    model: Model | None = None,
    queries: QuerySet | PathLike | None = None,
    *,
    scores: Scores | PathLike | None = None,
    types: Sequence[str] | None = None,
    split: str = "test",
    pairs: int = 1000,
    sampling: str = "balanced",
    solver: str | None = None,
    tune: bool = False,
    checkpoint: str | Path | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Answers queries, and reports MRR by hardness: ``kgcr evaluate``.

    Args:
        graph: The graph, or its source.
        model: A predictor or a solver, or its file.
        queries: The queries, or their file or folder. By default those of the graph's own folder, or else a sample.
        scores: In place of a model: ``[queries, num_nodes]`` scores made elsewhere, or their ``.npy`` file.
        types: The query types to keep or to sample. By default, all.
        split: The split whose links are missing.
        pairs: The size of a sample, as in :func:`~torch_kgcr.sample_queries`.
        sampling: How a sample is drawn.
        solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
        tune: Whether to choose the solver's settings first, on classic and balanced validation queries.
        checkpoint: A file that holds the ranks so far, to resume from.
        seed: The random seed for samples, tuning and the bootstrap.
        out: A folder to write the report to.
        progress: Whether to show bars.
        settings: Settings of the solver, such as ``beam``.

    Returns:
        A summary with the name of the ``solver`` and the ``rows`` of its :class:`~torch_kgcr.evaluation.QueryResults`.
    """
    if (model is None) == (scores is None):
        raise InputError("give either --model, or --scores made elsewhere")
    if tune:
        methods.check_tunable(split)
    clock, kg, drawing = Clock(), common.graph_of(graph), {"sampling": sampling, "seed": seed, "progress": progress}
    method: Any = scores
    loaded: Predictor | None = None
    if model is not None:
        given, (loaded, kg) = kg, common.model_of(model, kg)
        if isinstance(queries, QuerySet) and (record := record_of(loaded)) is not None:
            record.check_ids(given)
        name = solver or default_solver(loaded)
        method = make_solver(name, loaded, kg.observed(split), **settings)
        check_no_leak(method, kg, split)
        if tune and not method.grid:
            raise InputError(f"{name} has no settings for --tune to choose")
    elif isinstance(scores, str | Path):
        name = Path(scores).stem
    else:
        name = "scores"
    report = common.new_report(kg, record=record_of(loaded), caveats=common.pretraining_note(loaded))
    with common.reporting(out, report), common.remembering(loaded):
        chosen = common.published(kg, queries, types, split)
        if chosen is None and not callable(method):
            raise InputError("--scores needs the queries that were scored: pass --queries, or a GRAPH that holds them")
        chosen = chosen or common.sample(kg, types, pairs, split=split, **drawing)
        if isinstance(scores, str | Path):
            method = ordered_scores(Path(scores), kg, chosen)
        if tune and loaded is not None:
            val = methods.tuning_queries(kg, chosen.types, pairs, seed=seed, progress=progress)
            tuned, _ = tune_solver(name, loaded, kg, val, seed=seed, progress=progress, **settings)
            method = make_solver(name, loaded, kg.observed(split), **tuned, **settings)
        results = evaluate_queries(method, chosen, kg, split, seed=seed, checkpoint=checkpoint, progress=progress)
        common.note_stale(results)
        report.audit, report.solvers = results.audit, {name: results}
        report.caveats += methods.unrolling_note({name: method}, chosen)
    return clock.result({"solver": name} | results.summary(), report, loaded)


def evaluate_links(
    graph: Graph, model: Model, split: str = "test", *, out: PathLike | None = None, progress: bool = False
) -> Result:
    """Measures link prediction, overall and by relation: ``kgcr evaluate --links``.

    Args:
        graph: The graph, or its source. For a model without a table of entities it may be another than the model's,
            whose training links the model then reads.
        model: A predictor, its file, or the name of pretrained weights.
        split: The split of the table by relation.
        out: A folder to write the report to.
        progress: Whether to show bars.

    Returns:
        A summary of the ``val`` and ``test`` metrics, those ``without_mirrors``, and the rows of the ``relations``.
    """
    clock, (loaded, kg), split = Clock(), common.model_of(model, common.graph_of(graph)), split_name(split)
    loaded = loaded.predictor if isinstance(loaded, BeamSearch) else loaded
    held_out_links(loaded, kg, split)
    report = common.new_report(kg, record=record_of(loaded), caveats=common.pretraining_note(loaded))
    with common.reporting(out, report):
        report.link_metrics = metrics = evaluate_splits(
            loaded, kg, progress, ("val", "test") if split == "test" else ("val",)
        )
    return clock.result(link_summary(metrics) | {"relations": list(metrics[split].relations)}, report, loaded)


def run(
    graph: Graph = "umls",
    out: PathLike | None = None,
    recipe: str | Recipe = "default",
    *,
    types: Sequence[str] | None = None,
    pairs: int = 200,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Trains, audits hardness, tunes the solvers, answers queries and reports: ``kgcr run``.

    Args:
        graph: The graph, or its source.
        out: A folder to write the report and ``model.safetensors`` to.
        recipe: A recipe, as :func:`~torch_kgcr.training.make_recipe` takes it.
        types: The query types. By default, the 16 named ones.
        pairs: The test pairs of each stratum.
        seed: The random seed.
        overwrite: Whether a model of another graph in ``out`` may be replaced.
        progress: Whether to show bars.
        settings: Settings of the recipe to change.

    Returns:
        The model, and a summary of ``link_prediction``, ``audit``, ``classic_audit``, ``tuning`` and ``solvers``.
        Unless the graph is built in or a BetaE folder, it has ``predictions`` too: the 100 likeliest missing links.
    """
    clock, kg, path = Clock(), common.graph_of(graph), None if out is None else Path(out, "model.safetensors")
    chosen, report = make_recipe(recipe, kg, **settings), common.new_report(kg)
    if learns_from_queries(name := chosen.model.architecture):
        raise InputError(f"kgcr run takes a link predictor; for {name}, use kgcr train and then kgcr compare")
    with common.reporting(out, report), model_file(path, None if overwrite else kg), ExitStack() as stack:
        test = common.sample(kg, types, pairs, seed=seed, progress=progress)
        if len(test) == 0:
            raise InputError("the graph has no test query of these types; try simpler --types")
        classic = sample_queries(kg, types, 10 * pairs, sampling="classic", seed=seed)
        report.audit = hardness(test, kg.observed("test"), kg.test)
        summary: dict[str, Any] = {"audit": clock.lap(audit_summary(report.audit)), "solvers": {}}
        report.classic = hardness(classic, kg.observed("test"), kg.test)
        summary["classic_audit"] = clock.lap(audit_summary(report.classic))

        pipeline = Pipeline(kg, chosen, seed=seed, checkpoint=checkpoint_of(path), progress=progress)
        with running(pipeline, path) as model:
            stack.enter_context(common.remembering(model))
            report.record, report.link_metrics = model.record, (metrics := evaluate_splits(model, kg, progress))
            store_metrics(model.record, metrics)
            summary["link_prediction"] = clock.lap(link_summary(metrics))
            val = methods.tuning_queries(kg, test.types, max(1, pairs // 2), seed=seed, progress=progress)
            names = methods.search_solvers(kg, test)
            if any(map(len, val.values())):
                model.record.solvers = tune_solvers(model, kg, val, names, seed=seed, progress=progress)
        solvers = {}
        for name in names:
            for label, predictor in methods.on_predictors(name, model).items():
                own: dict[str, Any] = {}  # A fusion's are in its record. Its bare predictor gets the same search.
                if predictor is not model and model.record.solvers:
                    own, _ = tune_solver(name, predictor, kg, val, seed=seed, progress=progress)
                solvers[label] = make_solver(name, predictor, kg.observed("test"), **own)
        report.predictors = methods.predictor_kinds(solvers)
        summary["tuning"] = clock.lap({"solvers_by_validation_mrr": list(model.record.solvers)})
        for name, solver in (solvers | methods.baselines(kg, "test", model, solvers["cqd"])).items():
            report.solvers[name] = evaluate_queries(solver, test, kg, seed=seed, progress=progress)
            found = report.solvers[name].summary() | report.predictor_of(name)
            if len(report.classic):
                report.classic_solvers[name] = evaluate_queries(solver, classic, kg, seed=seed, progress=progress)
                found["classic_rows"] = report.classic_solvers[name].rows()
            summary["solvers"][name] = clock.lap(found)
        report.comparison = Comparison(report.solvers, seed=seed)
        if not common.is_benchmark(kg):
            report.predictions = Session(kg, model).find_links(for_report=True, progress=progress)
            summary["predictions"] = clock.lap({"links": report.predictions.links})
        if out is not None and common.has_composite_view(model, kg):
            report.composition, report.analysis = explain.typical(model, kg), explain.analyze(model, kg, max_links=100)
    return clock.result(summary, report, model)
