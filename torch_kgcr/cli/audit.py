"""``kgcr audit``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(options.queries, options.sampling("classic"), options.report, options.seed)
def audit(job: Job, **arguments: Any) -> None:
    """Find how much of a query benchmark is really link prediction.

    The queries are those of --queries, or of GRAPH if it has any, or else a sample.
    """
    import pandas as pd

    from torch_kgcr import workflows

    result = workflows.audit(job.graph(), progress=True, **arguments)
    labels = result.report.audit
    assert labels is not None
    percent = (100 * labels.matrix(shares=True)).map(lambda x: f"{x:5.1f}" if x else "").reset_index()
    job.finish(
        result.summary,
        ("Hard answers by what they reduce to", labels.to_frame()),
        ("The same in percent", percent),
        ("Inference needed (trivial answers are not hard)", pd.DataFrame(labels.summary())),
        result.report.findings()[0] if len(labels) else "No query has a hard answer.",
    )
