"""``kgcr ask``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    from torch_kgcr.cli.job import Job


@command(
    click.argument("sparql"),
    click.option(
        "--model", "model_path", type=options.PATH, metavar="MODEL", help="Predict further answers with this model."
    ),
    click.option(
        "--top", type=options.POSITIVE, metavar="N", help="The most answers. By default all known ones and 10 more."
    ),
    options.solver,
)
def ask(job: Job, sparql: str, model_path: Path | None, top: int | None, solver: str | None, beam: int | None) -> None:
    """Answer a SPARQL question, with the links behind each answer.

    For example: kgcr ask umls "SELECT ?x WHERE { :virus :causes ?x }"
    """
    import pandas as pd

    from torch_kgcr import explain, load_model
    from torch_kgcr.query.sparql.terms import local_name

    job.reading["temporal"] = False  # A question uses every link.
    kg = job.graph(split=False)
    model = None if model_path is None else load_model(model_path, job.device)
    answers = explain.ask(kg, sparql, model, top=top, solver=solver, **({} if beam is None else {"beam": beam}))
    shown: list[str | tuple[str, pd.DataFrame]] = []
    for known, kind in ((True, "known"), (False, "predicted")):
        rows = [(local_name(a.entity), f"{a.score:.2g}", "\n".join(a.chain())) for a in answers if a.known == known]
        table = pd.DataFrame(rows, columns=["answer", "score", "because"]).drop(columns=["score"] * known)
        if rows:
            shown.append((f"{kind.capitalize()} answers", table))
        elif known:
            shown.append("No known answers.")
    if model is None:
        shown.append("For predicted answers, train a model with kgcr train and pass it as --model.")
    job.finish({"answers": answers.rows()}, *shown)
