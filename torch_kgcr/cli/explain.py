"""``kgcr explain``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.option("--model", type=options.PATH, required=True, metavar="MODEL", help="A model from kgcr train."),
    click.option("--head", metavar="NAME", help="The head of the question (head, relation, ?)."),
    click.option("--relation", metavar="NAME", help="Its relation."),
    click.option("--inverse", is_flag=True, help="Ask (?, relation, head)."),
    click.option("--top", type=options.POSITIVE, default=8, metavar="N", help="The entities to list (8)."),
    options.report,
)
def explain(job: Job, **arguments: Any) -> None:
    """Show which entities a model reasons from.

    With no --head and --relation, measure rationality and composition risk on a sample of the test links.
    """
    from torch_kgcr import workflows

    result = workflows.explain(job.graph(), **arguments)
    if (one := result.report.composition) is not None:
        closer = " (weights are distances: lower is closer)" * (one.view == "distance")
        totals = (
            f"Residual ratio {one.residual_ratio:.3f} for the best tail, {one.tail}. Rationality {one.rationality:.3f}."
        )
        job.finish(result.summary, (result.report.on_composition() + closer, one.to_frame()), totals)
    elif result.report.analysis is not None:
        job.finish(result.summary, ("Composite reasoning on test links", result.report.analysis.to_frame()))
