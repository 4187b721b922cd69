"""``kgcr info``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command()
def info(job: Job) -> None:
    """Count a graph, and find what would mislead an experiment."""
    from torch_kgcr import workflows

    result = workflows.info(job.source, **job.reading)
    job.finish(result.summary, (result.report.title, result.report.graph_table()))
