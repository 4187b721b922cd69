"""``kgcr predict``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    options.model,
    click.option("--relation", metavar="NAME", help="Only links of this relation."),
    click.option("--head", metavar="NAME", help="Only links from this entity."),
    click.option("--tail", metavar="NAME", help="Only links to this entity."),
    click.option("--top", type=options.POSITIVE, default=100, metavar="N", help="The links to list (100)."),
    options.table,
    click.option("--report", type=options.PATH, metavar="DIR", help="Write a page on how far to trust them."),
    options.missing,
    click.option(
        "--effort",
        type=click.FloatRange(0, min_open=True),
        metavar="X",
        help="Search X times as much of a large graph.",
    ),
    click.option(
        "--save",
        type=options.PATH,
        metavar="MODEL",
        help="With no --model, keep the one that is trained. Another graph's model is replaced only with --overwrite.",
    ),
    click.option("--recipe", metavar="NAME", help="With no --model, its recipe. quick trains no embedding."),
    click.option("--epochs", type=options.POSITIVE, metavar="N", help="With no --model, the epochs of its training."),
    click.option("--hidden-channels", type=options.POSITIVE, metavar="N", help="With no --model, its rank."),
    options.seed,
)
def predict(job: Job, **arguments: Any) -> None:
    """List the likeliest links that a graph lacks, with probabilities and reasons.

    With no --model, it trains one on all links first. For example: kgcr predict umls --relation treats --out review.csv
    """
    from torch_kgcr import workflows

    if "model" in arguments:
        options.refuse_beside("--model", ["save", "recipe", "epochs", "hidden_channels"])
    result = workflows.predictions(job.graph(split="model" not in arguments), progress=True, **arguments)
    found = result.report.predictions
    assert found is not None
    table = found.shown(10 if "out" in arguments else None)
    title = "Predicted links" + f", the first 10 of {len(found.links):,}" * (len(table) < len(found.links))
    job.finish(result.summary, *(((title, table), found.meaning) if len(table) else ()), found.outlook())
