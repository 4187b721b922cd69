"""``kgcr train``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.option("--out", type=options.PATH, required=True, metavar="MODEL", help="The model file to write."),
    click.option("--overwrite", is_flag=True, help="Replace MODEL even if it is a model of another graph."),
    options.training,
    click.option(
        "--from",
        "start",
        type=options.PATH,
        metavar="MODEL",
        help="Update this model for the graph's new and deleted rows. Where that would be wrong, train it anew.",
    ),
    click.option(
        "--queries", type=options.PATH, help="A solver's training queries. By default GRAPH's, or it draws some."
    ),
    click.option("--all-links", is_flag=True, help="Once it is measured, train it on the held-out links too, for use."),
    click.option(
        "--negatives",
        type=click.IntRange(min=0),
        metavar="N",
        help="Sampled negatives, or for an embedding 0 for all tails.",
    ),
    click.option("--tune", is_flag=True, help="First search the recipe's weights on validation data."),
    click.option("--trials", type=options.POSITIVE, default=12, metavar="N", help="The training runs of --tune (12)."),
    options.seed,
)
def train(job: Job, **arguments: Any) -> None:
    """Train a link predictor or a solver, and save it. By default it is a fusion of ComplEx and other evidence.

    If it is killed, the same command resumes from MODEL.checkpoint. Ctrl-C saves the best model so far as a partial
    one, and as MODEL.partial if MODEL holds a finished one.
    """
    from torch_kgcr import workflows

    result = workflows.train(job.graph(), progress=True, **arguments)
    title = "Link prediction" + ", before the held-out links were added" * result.report.on_all_links
    mrr = result.summary.get("val_query_mrr")
    on_queries = (
        "" if mrr is None else f"Its mean MRR on validation queries is {mrr:.3f}. For test queries, run kgcr evaluate."
    )
    job.finish(result.summary, (title, result.report.link_table()), *result.report.findings(), on_queries)
