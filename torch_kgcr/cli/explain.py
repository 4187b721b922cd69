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
    click.option("--tail", metavar="NAME", help="Show the rules, peers or paths behind the link to this tail instead."),
    click.option("--rules", is_flag=True, help="List the model's best rules instead, for --relation or for each."),
    click.option("--inverse", is_flag=True, help="Ask (?, relation, head)."),
    click.option(
        "--top", type=options.POSITIVE, default=8, metavar="N", help="The entities, reasons or rules to list (8)."
    ),
    options.report,
)
def explain(job: Job, rules: bool, **arguments: Any) -> None:
    """Show which entities, rules or paths a model reasons from.

    With no --head and --relation, measure rationality and composition risk on a sample of the test links.
    """
    import pandas as pd

    from torch_kgcr import workflows

    if rules or "tail" in arguments:
        key, unused = ("rules", {"head", "tail", "out"}) if rules else ("reasons", {"out"})
        options.refuse_beside("--rules" if rules else "--tail", unused)
        if not (rules or {"head", "relation"} <= arguments.keys()):
            raise click.UsageError("--tail needs --head and --relation")
        summary = getattr(workflows, key)(job.graph(split=False), **arguments).summary
        parts: list[Any] = [
            (name.capitalize(), pd.DataFrame(rows).drop(columns="links", errors="ignore").dropna(axis=1, how="all"))
            for name in (key, "peers")
            if (rows := summary.get(name))
        ]
        if parts and "score" in summary:
            count = len(summary[key]) + summary["more_reasons"]
            parts.append(f"The score is {summary['score']:.3f}, the sum of the weights of all {count:,} reasons.")
        job.finish(summary, *parts or [f"The model has no {key} for this."])
        return
    result = workflows.explain(job.graph(), **arguments)
    if (one := result.report.composition) is not None:
        closer = " (weights are distances: lower is closer)" * (one.view == "distance")
        tail = one.display.get(one.tail, one.tail)
        totals = (
            f"Residual ratio {one.residual_ratio:.3f} for the best tail, {tail}. Rationality {one.rationality:.3f}."
        )
        job.finish(result.summary, (result.report.on_composition() + closer, one.to_frame()), totals)
    elif result.report.analysis is not None:
        job.finish(result.summary, ("Composite reasoning on test links", result.report.analysis.to_frame()))
