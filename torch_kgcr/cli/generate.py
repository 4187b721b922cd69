"""``kgcr generate``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.audit import audit_json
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
        "--max-answers", type=options.POSITIVE, default=1000, metavar="N", help="The most answers of a query (1000)."
    ),
    click.option(
        "--train-queries", type=click.IntRange(min=0), default=0, metavar="N", help="Training queries a type (none)."
    ),
    click.option("--gzip", "compress", is_flag=True, help="Gzip the files."),
    click.option("--overwrite", is_flag=True, help="Replace a benchmark that is there."),
    options.seed,
)
def generate(
    job: Job,
    out: Path,
    types: list[str] | None,
    pairs: int,
    train_queries: int,
    compress: bool,
    overwrite: bool,
    **sampling: Any,
) -> None:
    """Build a benchmark of validation and test queries, as a BetaE folder."""
    import pandas as pd

    from torch_kgcr import hardness, write_queries
    from torch_kgcr.errors import InputError
    from torch_kgcr.io.betae_writer import check_destination

    check_destination(out, overwrite)
    kg = job.graph()
    job.prepare(out.resolve().parent)
    splits = ["test", "val"] if kg.val.num_edges else ["test"]
    sets = [job.sample(kg, types, pairs, split=split, **sampling) for split in splits]
    if len(sets[0]) == 0:
        raise InputError("the graph has no test query of these types; try simpler --types")
    if train_queries:
        sets.append(
            job.sample(kg, types, pairs, split="train", num_queries=train_queries, **(sampling | {"weights": None}))
        )
    result = hardness(sets[0], kg.observed("test"), kg.test, progress=True)
    if job.leads:
        write_queries(out, kg, sets, overwrite=overwrite, compress=compress)
        job.note(f"Wrote {out}")
    strata = result.concentration(kg)
    short = [
        {"split": part.split, "type": kind, "reduces_to": label, "short_by": count}
        for part in sets
        for (kind, label), count in part.shortfall.items()
    ]
    table = "Test pairs, with each stratum's commonest anchor and relation", pd.DataFrame(strata)
    job.finish(job.timed(audit_json(result) | {"strata": strata, "short": short}), table)
