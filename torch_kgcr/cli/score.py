"""``kgcr score``."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command
from torch_kgcr.errors import InputError

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.argument("candidates", type=options.PATH),
    click.option("--model", type=options.PATH, required=True, metavar="MODEL", help="A model from kgcr train."),
    options.table,
    click.option("--label", metavar="COLUMN", help="The column that says which are true. By default label, correct, …"),
    click.option(
        "--thresholds", type=options.PATH, metavar="FILE", help="Other labelled links, to choose thresholds on."
    ),
    options.missing,
    click.option(
        "--candidate-columns",
        callback=options.comma_list,
        metavar="H,R,T",
        help="The columns of CANDIDATES, by name or by number from 1.",
    ),
    click.option("--candidate-sheet", metavar="NAME", help="The sheet of CANDIDATES."),
)
def score(
    job: Job, candidate_columns: list[str] | None = None, candidate_sheet: str | None = None, **arguments: Any
) -> None:
    """Rate a table of candidate links, and mark those that are known.

    Its order and its other columns are kept. If one holds true and false labels, accuracy and AUC are given.
    """
    from torch_kgcr import workflows

    reading: dict[str, Any] = {"columns": candidate_columns, "sheet": candidate_sheet}
    reading |= {name: job.reading[name] for name in ("encoding", "quotes")}
    kg = job.graph(split=False)
    try:
        table = workflows.score(kg=kg, progress=True, **reading, **arguments)
    except InputError as error:  # The reader names GRAPH's options.
        raise InputError(re.sub("--(columns|sheet)", r"--candidate-\1", str(error))) from None
    about = dict(table.attrs)
    columns, metrics = about.pop("columns"), about.pop("metrics", {})
    rows = table.assign(**{role: table[name].astype(str) for role, name in columns.items()})
    links = json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15)) if job.as_json else []
    shown = table.head(10) if "out" in arguments else table
    title = "Candidates" + f", the first 10 of {len(table):,}" * (len(shown) < len(table))
    sentence = "On {labelled:,} labelled links: AUC {auc:.3f}, accuracy {accuracy:.3f} ({thresholds} thresholds)."
    verdict = sentence.format(**metrics) if metrics else ""
    job.finish({"links": links} | about | metrics, (title, shown), about["meaning"], verdict)
