"""``kgcr compare``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.argument("more", nargs=-1, type=options.PATH, metavar=""),
    click.option("--model", "models", type=options.PATH, multiple=True, metavar="MODEL …", help="Models or solvers."),
    options.solvers,
    click.option("--scores", type=options.PATH, multiple=True, metavar="FILE.npy …", help="Scores made elsewhere."),
    options.queries,
    options.sampling("balanced"),
    click.option("--tune", is_flag=True, help="First choose each solver's settings on validation queries."),
    click.option("--published", metavar="NAME", help="Add the paper's rows: FB15k-237+H, NELL995+H or ICEWS18+H."),
    options.report,
    options.seed,
)
def compare(
    job: Job, more: tuple[Path, ...], models: tuple[Path, ...], scores: tuple[Path, ...], **arguments: Any
) -> None:
    """Compare solvers on the same queries, with paired intervals.

    Three baselines that learn nothing are always among them. The queries are those of --queries, or of GRAPH if it has
    any, or else a sample. --out writes the LaTeX tables.
    """
    import pandas as pd

    from torch_kgcr import workflows

    # An option takes one value, so the files that follow it arrive as arguments.
    models += tuple(path for path in more if path.suffix != ".npy")
    scores += tuple(path for path in more if path.suffix == ".npy")
    result = workflows.compare(job.graph(), models, scores=scores, progress=True, **arguments)
    report, leads = result.report, pd.DataFrame(result.summary["differences"])
    tables = report.tables()
    shown: list[tuple[str, pd.DataFrame]] = []
    for metric, title in (
        ("mrr", "MRR of all answers"),
        ("matched_mrr", "Matched MRR, with a type's strata weighed alike"),
    ):
        table = tables[f"comparison_{metric}"].set_index("type").T.rename_axis("solver")
        shown += [
            (title if i == 0 else "", table.iloc[:, i : i + 6].reset_index()) for i in range(0, table.shape[1], 6)
        ]
    shown += [("Answers of several variables", report.tuple_table())] if "tuples" in tables else []
    leads = leads[leads["solver"] == (best := leads["solver"][0])].drop(columns="solver")
    leads = leads[[report.on_equal_terms(best, other) for other in leads["against"]]]
    job.finish(
        result.summary,
        *shown,
        (f"The lead of {best}, which is first in MRR, with 95% intervals", leads),
        *report.findings(),
    )
