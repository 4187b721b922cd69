"""``kgcr run``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    options.report,
    options.training,
    options.types,
    click.option("--pairs", type=options.POSITIVE, default=200, metavar="N", help="Test pairs a stratum (200)."),
    click.option("--overwrite", is_flag=True, help="Replace a model of another graph in --out."),
    options.seed,
    graph="umls",
)
def run(job: Job, **arguments: Any) -> None:
    """Train, audit hardness, answer queries and report, all in one.

    GRAPH is umls by default, which takes about a minute. --out also saves the model.
    """
    from torch_kgcr import workflows

    result = workflows.run(job.graph(), progress=True, **arguments)
    report, found = result.report, result.report.predictions
    best = report.overview_table().set_index("solver")["matched"].idxmax()
    job.finish(
        result.summary,
        *(() if found is None else (("Predicted links", found.shown(10)), found.meaning, found.outlook() + "\n")),
        ("Link prediction", report.link_table()),
        (f"MRR of {best}, by query type and by what each pair reduces to", report.solvers[best].table().reset_index()),
        ("Mean MRR of every solver, and of three baselines that learn nothing", report.overview_table()),
        "Matched MRR ranks an answer only against entities that the observed links bring as close to being one.\n",
        *report.findings(),
    )
