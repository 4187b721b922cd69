"""``kgcr ask``."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torch_kgcr.cli import options
from torch_kgcr.cli.command import command

if TYPE_CHECKING:
    import pandas as pd

    from torch_kgcr.cli.job import Job
    from torch_kgcr.workflows import Answers


@command(
    click.argument("sparql"),
    click.option("--model", type=options.PATH, metavar="MODEL", help="Predict further answers with this model."),
    click.option(
        "--top", type=options.POSITIVE, metavar="N", help="The most answers. By default all known ones and 10 more."
    ),
    options.solver,
    options.missing,
    options.table,
)
def ask(job: Job, sparql: str, model: Path | None = None, **arguments: Any) -> None:
    """Answer a SPARQL question, or a file of them, with the links behind each answer.

    For example: kgcr ask umls "SELECT ?x WHERE { :virus :causes ?x }"
    """
    from torch_kgcr import load_model, workflows
    from torch_kgcr.workflows.common import partial_flag

    kg = job.graph(split=False, temporal=False)  # A question uses every link.
    loaded = None if model is None else load_model(model, job.device)
    is_file = "{" not in sparql and not re.match(r"(?i)\s*(select|prefix|ask)\s", sparql)
    found = workflows.ask_all(kg, sparql if is_file else [sparql], loaded, progress=True, **arguments)
    parts = [{"answers": answers.rows()} | ({"notes": answers.notes} if answers.notes else {}) for answers in found]
    numbered = [_question(answers) | part for answers, part in zip(found, parts, strict=True)]
    meaning = next((answers.meaning for answers in found if not all(answer.known for answer in answers)), "")
    is_quiet = is_file and ("out" in arguments or job.as_json)  # In JSON, each question has its own notes.
    shown = [] if is_quiet else [item for answers in found for item in _shown(answers, is_file)]
    hint = "For predicted answers, train a model with kgcr train and pass it as --model." * (model is None)
    summary = ({"questions": numbered} if is_file else parts[0]) | ({"meaning": meaning} if meaning else {})
    job.finish(summary | partial_flag(loaded), *shown, meaning, hint)


def _question(answers: Answers) -> dict[str, Any]:
    """A question for JSON, with the other cells of its row if it came from a table."""
    import pandas as pd

    columns = json.loads(pd.Series(dict(answers.columns), dtype=object).to_json(date_format="iso", double_precision=15))
    return {"sparql": answers.question} | ({"columns": columns} if columns else {})


def _shown(answers: Answers, titled: bool) -> Iterator[str | tuple[str, pd.DataFrame]]:
    import pandas as pd

    yield from [answers.question] * titled + list(answers.notes)
    for known, kind in ((True, "known"), (False, "predicted")):
        chosen = [answer for answer in answers if answer.known == known]
        rows = [
            (*(a.labels.get(name, name) for name in a.entities), f"{a.score:.2g}", "\n".join(a.reasons()))
            for a in chosen
        ]
        columns = [f"?{variable}" for variable in answers.variables] or ["answer"]
        table = pd.DataFrame(rows, columns=[*columns, "score", "because"]).drop(columns=["score"] * known)
        table = table.drop(columns=["because"] * (not any(answer.reasons() for answer in chosen)))
        if rows:
            yield f"{kind.capitalize()} answers", table
        elif known:
            yield "No known answers."
