"""A user's questions, answered by name and with reasons."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import pandas as pd

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.io.files import file_path
from torch_kgcr.io.questions import read_questions
from torch_kgcr.nn.odds import MISSING, check_missing
from torch_kgcr.progress import track
from torch_kgcr.query import Query, parse_select, to_sparql
from torch_kgcr.query.sparql import Select
from torch_kgcr.workflows.answers import Answers, answers_table
from torch_kgcr.workflows.asker import Asker
from torch_kgcr.workflows.common import Graph, Model, PathLike, described_by, graph_of
from torch_kgcr.workflows.tables import tabling
from torch_kgcr.workflows.using import model_for_use

Question = str | Query


@overload
def ask(kg: Graph, query: Question, model: Model | None = None, **options: Any) -> Answers: ...
@overload
def ask(kg: Graph, query: Path | list[Any], model: Model | None = None, **options: Any) -> pd.DataFrame: ...
def ask(kg: Graph, query: Any, model: Model | None = None, **options: Any) -> Answers | pd.DataFrame:
    """Answers a question from every link of the graph, whatever its split, and explains each answer.

    Args:
        kg: The graph, or its source. It may have entities that are new to the model.
        query: SPARQL, or a query by name. It may also be a list of those, or the ``Path`` of a file of them.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        options: Those of :func:`~torch_kgcr.workflows.ask_all`, such as ``top``, ``solver`` and ``out``.

    Returns:
        The known answers, and then the predicted ones from the likeliest on. For a list or a file of questions, one
        table of all their answers.

    Example:
        >>> links = [("flu", "causes", "fever"), ("aspirin", "treats", "fever")]
        >>> [answer.chain() for answer in ask(links, "SELECT ?drug { :flu :causes ?x . ?drug :treats ?x }")]
        [['flu –causes→ fever', 'aspirin –treats→ fever']]
    """
    if isinstance(query, os.PathLike | list | tuple):
        return answers_table(ask_all(kg, query, model, **options))
    return ask_all(kg, [query], model, **options)[0]


def ask_all(
    graph: Graph,
    questions: PathLike | Sequence[Question],
    model: Model | None = None,
    *,
    top: int | None = None,
    solver: str | None = None,
    missing: float = MISSING,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> list[Answers]:
    """Answers some questions: ``kgcr ask``.

    Args:
        graph: The graph, or its source.
        questions: SPARQL or queries by name; a file of SPARQL; or a table with a ``sparql`` or ``query`` column.
            That table's other columns are kept in the table of answers.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        top: The most answers to each. By default the query's ``LIMIT`` or else all known answers and ten more.
        solver: The solver's name. By default as in :func:`~torch_kgcr.nn.make_solver`.
        missing: The share of its true links that the graph is supposed to lack.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write all answers to.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.
        progress: Whether to show a bar.
        settings: Settings of the solver.

    Returns:
        The answers to each question.
    """
    top = checked("top", top, int | None)
    require_positive(top=top)
    check_missing(missing)
    kg = graph_of(graph, split=False)
    inputs = [kg.source, questions, model]
    if model is not None:
        model, kg = model_for_use(model, kg)
    asker = Asker(described_by(model, kg), model, solver, settings, missing)
    parsed: Sequence[tuple[str, str, Select | Question, dict[str, Any]]]
    if isinstance(questions, str | os.PathLike):
        parsed = read_questions(file_path(questions))
    else:
        places = [f"question {i + 1}" * (len(questions) > 1) for i in range(len(questions))]
        parsed = [(at, one if isinstance(one, str) else "", one, {}) for at, one in zip(places, questions, strict=True)]
    resolved = []
    for place, text, one, _ in parsed:  # Every mistake shows before any work is done.
        try:
            query, limit = (
                parse_select(one) if isinstance(one, str) else one if isinstance(one, Select) else (one, None)
            )
            resolved.append((*asker.resolved(query), top or limit, text or to_sparql(query)))
        except InputError as error:
            raise InputError(f"{place}: {error}" if place else str(error)) from None
    with tabling(out, inputs, overwrite) as write:
        found = [asker.answers(*one) for one in track(resolved, "Answering", progress and len(resolved) > 1)]
        for answers, (*_, columns) in zip(found, parsed, strict=True):
            answers.columns = columns
        if out is not None:
            write(table := answers_table(found), table.attrs["meaning"])
    return found
