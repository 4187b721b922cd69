"""``kgcr audit``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job
    from torch_kgcr.symbolic import Audit


@command(options.queries, options.sampling("classic"), options.report, options.seed)
def audit(
    job: Job, queries: Path | None, types: list[str] | None, split: str, pairs: int, out: Path | None, **sampling: Any
) -> None:
    """Find how much of a query benchmark is really link prediction.

    The queries are those of --queries, or of GRAPH if it has any, or else a sample.
    """
    import pandas as pd

    from torch_kgcr import hardness

    kg = job.graph()
    job.prepare_report(out)
    chosen = job.published(kg, queries, types, split) or job.sample(kg, types, pairs, split=split, **sampling)
    result = hardness(chosen, kg.observed(split), kg.split(split), progress=True)
    report = job.report(kg, audit=result)
    job.write(out, report)
    job.finish(
        job.timed(audit_json(result)),
        ("Hard answers by what they reduce to", result.to_frame()),
        (
            "The same in percent",
            (100 * result.matrix(shares=True)).map(lambda x: f"{x:5.1f}" if x else "").reset_index(),
        ),
        ("Inference needed (trivial answers are not hard)", pd.DataFrame(result.summary())),
        report.findings()[0] if len(result) else "No query has a hard answer.",
    )


def audit_json(result: Audit) -> dict[str, Any]:
    """An audit for ``--json``."""
    return {"rows": result.rows(), "types": result.summary()}
