"""``kgcr generate``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


def _weights(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, float] | None:
    try:
        return (
            None
            if text is None
            else {name.strip(): float(value) for name, value in (p.split("=") for p in text.split(","))}
        )
    except ValueError:
        raise click.BadParameter("write it as 1p=0.5,3p/3p=2") from None


@command(
    click.option("--out", type=options.PATH, required=True, metavar="DIR", help="The BetaE folder to write."),
    options.types,
    click.option(
        "--pairs",
        type=options.POSITIVE,
        default=1000,
        metavar="N",
        help="Pairs a stratum, or a type if classic (1000).",
    ),
    options.sampling("balanced"),
    click.option("--weights", callback=_weights, metavar="1p=0.5,3p/3p=2", help="Factors on --pairs, by stratum."),
    click.option(
        "--max-answers",
        type=options.POSITIVE,
        default=1000,
        metavar="N",
        help="The most answers of a balanced query (1000).",
    ),
    click.option(
        "--train-queries",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Training queries a type, beside all of 1p. None are of ip, pi, 2u or up.",
    ),
    click.option("--gzip", "compress", is_flag=True, help="Gzip the files."),
    click.option("--overwrite", is_flag=True, help="Replace a benchmark that is there."),
    options.seed,
)
def generate(job: Job, **arguments: Any) -> None:
    """Build a benchmark of validation and test queries, as a BetaE folder."""
    import pandas as pd

    from torch_kgcr import workflows

    summary = workflows.generate(job.graph(), progress=True, **arguments).summary
    job.finish(
        summary, ("Test pairs, with each stratum's commonest anchor and relation", pd.DataFrame(summary["strata"]))
    )
