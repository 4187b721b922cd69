"""``kgcr evaluate``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    options.model,
    click.option("--scores", type=options.PATH, metavar="FILE.npy", help="In its place: scores, one row a query."),
    click.option("--links", is_flag=True, help="Measure link prediction instead, overall and by relation."),
    options.queries,
    options.sampling("balanced"),
    options.solver,
    click.option("--tune", is_flag=True, help="First choose the solver's settings on validation queries."),
    click.option("--checkpoint", type=options.PATH, metavar="FILE", help="Keep progress here, and resume from it."),
    options.report,
    options.seed,
)
def evaluate(job: Job, links: bool, **arguments: Any) -> None:
    """Answer queries, and report MRR by hardness. With --links, measure link prediction.

    The queries are those of --queries, or of GRAPH if it has any, or else a sample.
    A model without a table of entities can be evaluated on another GRAPH than it was trained on.
    """
    from torch_kgcr import workflows

    if links:
        options.refuse_beside("--links", set(arguments) - {"model", "split", "out", "seed"})
        if "model" not in arguments:
            raise click.UsageError("--links needs a --model")
        split, out = arguments["split"], arguments.get("out")
        result = workflows.evaluate_links(job.graph(), arguments["model"], split, out=out, progress=True)
        report = result.report
        tables = (f"By relation, on {split} links", report.relation_table()), ("Link prediction", report.link_table())
        job.finish(result.summary, *tables, *report.findings())
        return
    result = workflows.evaluate(job.graph(), progress=True, **arguments)
    ((name, results),) = result.report.solvers.items()
    job.finish(
        result.summary,
        (name, results.to_frame().drop(columns=["mr", "hits@3", "matched_mrr_low", "matched_mrr_high"])),
        ("Answers of several variables", tuples) if len(tuples := result.report.tuple_table()) else "",
        results.on_mirrors(),
        *result.report.caveats,
    )
