"""Training, calibrating and saving a link predictor."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch_kgcr import training
from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError
from torch_kgcr.evaluation import LinkMetrics
from torch_kgcr.graph import KnowledgeGraph, QuerySet
from torch_kgcr.io import read_queries, save_model
from torch_kgcr.io.models import read_record
from torch_kgcr.io.queries import holds_queries
from torch_kgcr.nn import Solver
from torch_kgcr.nn.record import record_of
from torch_kgcr.storage import about, holds
from torch_kgcr.training.measuring import evaluate_splits, store_metrics, stored_metrics
from torch_kgcr.training.pipeline import Pipeline
from torch_kgcr.training.solvers import solver_to_train
from torch_kgcr.training.updating import as_trained
from torch_kgcr.workflows.common import (
    Clock,
    Graph,
    PathLike,
    Result,
    described_by,
    graph_of,
    leads,
    loaded,
    log,
    new_report,
    published,
    writing,
)


def train(
    graph: Graph,
    out: PathLike | None = None,
    recipe: str | training.Recipe = "default",
    *,
    start: Any = None,
    queries: QuerySet | PathLike | None = None,
    all_links: bool = False,
    tune: bool = False,
    trials: int = 12,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Trains a link predictor and fuses or calibrates it, or trains a solver. Saves and measures it: ``kgcr train``.

    Args:
        graph: The graph, or its source.
        out: The model file to write. A run that is killed resumes from ``out.checkpoint``. After Ctrl-C or an error,
            the best model so far is saved as partial, and as ``out.partial`` if ``out`` holds a finished one.
        recipe: A recipe, as :func:`~torch_kgcr.training.make_recipe` takes it.
        start: A model to go on from, as in :func:`~torch_kgcr.train`, or its file or name, such as ``"ultra_4g"``.
        queries: A solver's training queries, or their file or folder. By default those of the graph's own folder,
            unless it has ``1p`` alone. Otherwise it draws its own.
        all_links: Whether the model, once it is measured, is trained on the held-out links too.
        tune: Whether to search the recipe's weights first, with :func:`~torch_kgcr.training.tune_recipe`.
        trials: The training runs of that search.
        seed: The random seed.
        overwrite: Whether ``out`` may replace the finished model of another graph.
        progress: Whether to show bars.
        settings: Settings of the recipe to change.

    Returns:
        The model, and a summary of its ``val`` and ``test`` metrics, those ``without_mirrors``, its ``recipe``,
        and the ``name`` and ``seconds`` of its ``stages``. With ``all_links``, the metrics are from before the
        held-out links were added.
    """
    clock, kg, path = Clock(), graph_of(graph), None if out is None else Path(out)
    if start is not None and tune:
        raise InputError("--from goes on with a model as it is, so it takes no --tune")
    if start is None:
        recipe, settings = training.make_recipe(recipe, kg, **settings), {}
    else:
        start, kg = loaded(start, kg)
        kg = described_by(start, kg)
    if queries is not None or solver_to_train(recipe, start, settings):
        if (old := record_of(start)) is not None and not isinstance(queries, QuerySet):
            kg = old.align(kg)
        queries = _training_queries(kg, queries)
    with model_file(path, None if overwrite else kg):
        if tune:
            recipe = training.tune_recipe(
                kg, recipe, checked("trials", trials, int), seed=seed, progress=progress and leads()
            )
        settings |= {"seed": seed, "checkpoint": checkpoint_of(path), "progress": progress}
        pipeline = Pipeline(kg, recipe, start=start, queries=queries, all_links=all_links, **settings)
        with running(pipeline, path) as model:
            record = model.record
        if not record.all_links:
            store_metrics(record, evaluate_splits(model, kg := as_trained(record, kg), progress))
            if path is not None and leads():
                save_model(model, path)
    metrics = stored_metrics(record)
    summary = (
        link_summary(metrics) | {"recipe": record.recipe.settings()} | ({"all_links": True} if record.all_links else {})
    )
    summary["stages"] = [{"name": stage.name, "seconds": stage.seconds} for stage in pipeline.stages]
    if isinstance(model, Solver):
        summary["val_query_mrr"] = max(row["val_mrr"] for row in record.history)
    return clock.result(summary, new_report(kg, record=record, link_metrics=metrics), model)


def _training_queries(kg: KnowledgeGraph, given: QuerySet | PathLike | None) -> QuerySet | None:
    """The given queries or the folder's own. One hop alone would leave a solver's other operators untrained."""
    if given is not None:
        return published(kg, given, None, "train")
    if kg.source and holds_queries(kg.source, "train"):
        queries = read_queries(kg.source, kg, "train")
        if (trees := [batch.type for batch in queries.batches if batch.shape.is_tree]) not in ([], ["1p"]):
            log.info("Training on the queries in %s: %s.", kg.source.name, ", ".join(trees))
            return queries.select(trees)
    log.info("Training on queries that are drawn from the training links.")
    return None


@contextmanager
def model_file(path: Path | None, kg: KnowledgeGraph | None = None) -> Iterator[None]:
    """Reserves the path of a model, unless it cannot be written or would replace something else.

    If ``kg`` is given, a finished model is replaced only if it is a model of that graph.
    """
    with nullcontext() if path is None else writing(path):
        if path is not None and not _replaceable(path):
            raise InputError(f"{path} exists and is not a model, so it is not replaced; choose another name")
        if path is not None and kg is not None and path.is_file() and holds(path, "model"):
            _check_same_graph(path, kg)
        yield


def _check_same_graph(path: Path, kg: KnowledgeGraph) -> None:
    way_out = "choose another name, or pass --overwrite to replace it"
    try:
        record = read_record(path)
    except InputError as error:
        raise InputError(f"{path} is a model that cannot be read; {way_out}") from error
    if not record.interrupted and (change := record.compare(kg)).kind != "same":
        raise InputError(
            f"{path} is a model of another graph: this one has {change.overlap()} that it was trained on; {way_out}"
        )


def _replaceable(path: Path) -> bool:
    return not path.exists() or (path.is_file() and (path.stat().st_size == 0 or holds(path, "model")))


def _finished(path: Path) -> bool:
    return path.is_file() and holds(path, "model") and not about(path)["interrupted"]


@contextmanager
def running(pipeline: Pipeline, path: Path | None) -> Iterator[Any]:
    """Yields a pipeline's model, calibrated, and saves it as the block leaves it. If that fails, as partial."""
    whole = False
    try:
        model = pipeline.run()
        training.calibrate(model, as_trained(model.record, pipeline.kg), pipeline.seed)
        yield model
        whole = True
    finally:
        if pipeline.model is not None:
            pipeline.model.record.interrupted = not whole
            if path is not None and leads():
                _save(pipeline.model, path)


def checkpoint_of(path: Path | None) -> Path | None:
    """The checkpoint beside a model's file."""
    return path and path.with_name(path.name + ".checkpoint")


def _save(model: Any, path: Path) -> None:
    """A partial model never replaces a finished one. A whole one makes the checkpoint and any partial one needless."""
    whole, partial = not model.record.interrupted, path.with_name(path.name + ".partial")
    target = partial if not whole and _finished(path) else path
    if target is path or (_replaceable(partial) and not _finished(partial)):
        save_model(model, target)
        kind, epochs = "the best" if whole else "a partial model, the best", len(model.record.history)
        what = "a model of all links" if model.record.all_links and whole else f"{kind} of {epochs} epochs"
        log.info("Saved %s to %s", what if epochs else "the model", target)
    if whole and (checkpoint := checkpoint_of(path)) is not None:
        checkpoint.unlink(missing_ok=True)
        if partial.is_file() and holds(partial, "model") and not _finished(partial):
            partial.unlink()


def link_summary(metrics: dict[str, LinkMetrics]) -> dict[str, Any]:
    """The metrics of each split and, where some links have a mirror in train, their count and the rest's metrics."""
    summary: dict[str, Any] = {split: dict(found) for split, found in metrics.items()}
    if any(found.mirrored for found in metrics.values()):
        summary["mirrored"] = {split: found.mirrored for split, found in metrics.items()}
        summary["without_mirrors"] = {s: m.without_mirrors if m.mirrored else dict(m) for s, m in metrics.items()}
    return summary
