"""``kgcr ask``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.argument("sparql"),
    click.option("--model", type=options.PATH, metavar="MODEL", help="Predict further answers with this model."),
    click.option(
        "--top", type=options.POSITIVE, metavar="N", help="The most answers. By default all known ones and 10 more."
    ),
    options.solver,
)
def ask(job: Job, sparql: str, model: Path | None = None, **arguments: Any) -> None:
    """Answer a SPARQL question, with the links behind each answer.

    For example: kgcr ask umls "SELECT ?x WHERE { :virus :causes ?x }"
    """
    import pandas as pd

    from torch_kgcr import load_model, workflows
    from torch_kgcr.workflows.common import partial_flag

    kg = job.graph(split=False, temporal=False)  # A question uses every link.
    loaded = None if model is None else load_model(model, job.device)
    answers = workflows.ask(kg, sparql, loaded, **arguments)
    shown: list[str | tuple[str, pd.DataFrame]] = []
    for known, kind in ((True, "known"), (False, "predicted")):
        chosen = [answer for answer in answers if answer.known == known]
        rows = [(a.labels.get(a.entity, a.entity), f"{a.score:.2g}", "\n".join(a.chain())) for a in chosen]
        table = pd.DataFrame(rows, columns=["answer", "score", "because"]).drop(columns=["score"] * known)
        if rows:
            shown.append((f"{kind.capitalize()} answers", table))
        elif known:
            shown.append("No known answers.")
    if model is None:
        shown.append("For predicted answers, train a model with kgcr train and pass it as --model.")
    job.finish({"answers": answers.rows()} | partial_flag(loaded), *shown)
