"""``kgcr info``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command()
def info(job: Job) -> None:
    """Count a graph, and find what would mislead an experiment."""
    from torch_kgcr.graph import graph_health
    from torch_kgcr.graph.splits import TooFewLinks

    try:
        kg = job.graph()
    except TooFewLinks as error:
        job.note(f"Not split: {error}.")
        kg = job.graph(split=False)
    edges = {split: kg.split(split).num_edges for split in ("train", "val", "test")}
    result = {"entities": kg.num_nodes, "relations": kg.num_relations, "edges": edges, "health": graph_health(kg)}
    report = job.report(kg)
    job.finish(result, (report.title, report.graph_table()))
