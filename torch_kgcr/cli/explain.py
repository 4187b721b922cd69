"""``kgcr explain``."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command
from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.option(
        "--model", "model_path", type=options.PATH, required=True, metavar="MODEL", help="A model from kgcr train."
    ),
    click.option("--head", metavar="NAME", help="The head of the question (head, relation, ?)."),
    click.option("--relation", metavar="NAME", help="Its relation."),
    click.option("--inverse", is_flag=True, help="Ask (?, relation, head)."),
    click.option("--top", type=options.POSITIVE, default=8, metavar="N", help="The entities to list (8)."),
    options.report,
)
def explain(
    job: Job, model_path: Path, head: str | None, relation: str | None, inverse: bool, top: int, out: Path | None
) -> None:
    """Show which entities a model reasons from.

    With no --head and --relation, measure rationality and composition risk on a sample of the test links.
    """
    from torch_kgcr import explain as composite

    if (head is None) != (relation is None):
        raise InputError("give both --head and --relation, or neither")
    model, kg = job.model(model_path, job.graph())
    model.record.check(kg)
    job.prepare_report(out)
    report = job.report(kg, record=model.record)
    if head is not None and relation is not None:
        report.composition = composite.explain(model, kg, head, relation, inverse=inverse, top=top)
    if head is None or (out is not None and kg.test.num_edges):
        report.analysis = composite.analyze(model, kg)
    job.write(out, report)
    if (one := report.composition) is not None:
        closer = " (weights are distances: lower is closer)" * (one.view == "distance")
        totals = (
            f"Residual ratio {one.residual_ratio:.3f} for the best tail, {one.tail}. Rationality {one.rationality:.3f}."
        )
        job.finish(asdict(one), (report.findings()[0] + closer, one.to_frame()), totals)
    elif report.analysis is not None:
        job.finish(report.analysis.summary(), ("Composite reasoning on test links", report.analysis.to_frame()))
