"""Looking at a graph, and into a model."""

from dataclasses import asdict
from typing import Any

from torch_kgcr import explain as composite
from torch_kgcr.errors import InputError
from torch_kgcr.graph import graph_health
from torch_kgcr.graph.knowledge_graph import SPLITS
from torch_kgcr.graph.splits import TooFewLinks
from torch_kgcr.nn import Solver
from torch_kgcr.nn.binding import check_no_leak
from torch_kgcr.nn.record import record_of
from torch_kgcr.workflows.common import (
    Graph,
    Model,
    PathLike,
    Result,
    graph_of,
    log,
    model_of,
    new_report,
    partial_flag,
    reporting,
)


def info(graph: Graph, **reading: Any) -> Result:
    """Counts a graph, and finds what would mislead an experiment: ``kgcr info``.

    Args:
        graph: The graph, or its source. One with too few links to split is counted whole.
        reading: Options of :func:`~torch_kgcr.read_graph`.

    Returns:
        A summary of ``entities``, ``relations``, the ``edges`` and ``mirrored`` links of each split, and ``health``.
    """
    try:
        kg = graph_of(graph, **reading)
    except TooFewLinks as error:
        log.info("Not split: %s.", error)
        kg = graph_of(graph, **reading | {"split": False})
    summary = {
        "entities": kg.num_nodes,
        "relations": kg.num_relations,
        "edges": {split: kg.split(split).num_edges for split in SPLITS},
        "mirrored": {split: int(kg.mirrored(split, train_only=True).sum()) for split in SPLITS[1:]},
        "health": graph_health(kg),
    }
    return Result(summary, new_report(kg))


def explain(
    graph: Graph,
    model: Model,
    head: str | None = None,
    relation: str | None = None,
    *,
    inverse: bool = False,
    top: int = 8,
    out: PathLike | None = None,
) -> Result:
    """Shows which entities a model reasons from: ``kgcr explain``.

    Args:
        graph: The graph, or its source.
        model: The model, or its file.
        head: The head of the question ``(head, relation, ?)``. Without one, a sample of the test links is analysed.
        relation: Its relation.
        inverse: Whether the question is ``(?, relation, head)``.
        top: How many entities to list.
        out: A folder to write the report to.

    Returns:
        A summary of the :class:`~torch_kgcr.explain.Composition` or, without a head, of the analysis.
    """
    if (head is None) != (relation is None):
        raise InputError("give both --head and --relation, or neither")
    model, kg = model_of(model, graph_of(graph))
    check_no_leak(model, kg, "test")
    report, summary = new_report(kg, record=record_of(model)), {}
    model = getattr(model, "model", model) if isinstance(model, Solver) else model
    with reporting(out, report):
        if head is None or (out is not None and kg.test.num_edges):
            report.analysis = composite.analyze(model, kg)
            summary = report.analysis.summary()
        if head is not None and relation is not None:
            report.composition = composite.explain(model, kg, head, relation, inverse=inverse, top=top)
            summary = asdict(report.composition)
    return Result(summary | partial_flag(model), report, model)
