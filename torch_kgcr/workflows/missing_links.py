"""``predict``, ``score`` and ``ask`` as functions. Each is one request to a new :class:`Session`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import pandas as pd

from torch_kgcr.errors import InputError
from torch_kgcr.graph.prior import MISSING
from torch_kgcr.training import Pipeline
from torch_kgcr.workflows import common
from torch_kgcr.workflows.answers import Answers
from torch_kgcr.workflows.asker import Question
from torch_kgcr.workflows.common import Clock, Graph, Model, PathLike, Result, log
from torch_kgcr.workflows.predicting import check_search, resolved_names
from torch_kgcr.workflows.session import Session, links_table
from torch_kgcr.workflows.tables import tabling
from torch_kgcr.workflows.training import checkpoint_of, model_file, running


def predict(
    model: Model | None,
    kg: Graph,
    relation: str | None = None,
    head: str | None = None,
    tail: str | None = None,
    top: int = 100,
    **options: Any,
) -> pd.DataFrame:
    """Lists the likeliest links that a graph lacks, whatever its splits, each with a probability and its reasons.

    Args:
        model: A link predictor, or its file. With ``None``, the default one is trained on all links first.
        kg: The graph, or its source. It may have entities that are new to the model. A link that was deleted from it
            since the model was trained is not listed.
        relation: Only links of this relation.
        head: Only links from this entity.
        tail: Only links to this entity.
        top: The most links to list.
        options: Those of :func:`~torch_kgcr.workflows.predictions`, such as ``out`` and ``missing``.

    Returns:
        A table of ``head``, ``relation``, ``tail``, any display names, ``score``, ``reasons`` and ``rules``. A score is
        the chance that the link is true, if the graph lacks 10% of its true links.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> links = predict(train(kg, "n3", hidden_channels=32, epochs=2), kg, relation="treats", top=5)
        >>> links.shape, set(links["relation"])
        ((5, 6), {'treats'})
    """
    return links_table(predictions(kg, model, relation=relation, head=head, tail=tail, top=top, **options))


def predictions(
    graph: Graph,
    model: Model | None = None,
    *,
    relation: str | None = None,
    head: str | None = None,
    tail: str | None = None,
    top: int = 100,
    missing: float = MISSING,
    effort: float = 1,
    out: PathLike | None = None,
    overwrite: bool = False,
    report: PathLike | None = None,
    save: PathLike | None = None,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """:func:`predict` with everything that it found: ``kgcr predict``.

    Args:
        graph: The graph, or its source.
        model: A link predictor, or its file. Without one, the default is trained on all links.
        relation: Only links of this relation.
        head: Only links from this entity.
        tail: Only links to this entity.
        top: The most links to list.
        missing: The share of its true links that the graph is supposed to lack. A higher share raises every score.
        effort: The factor on how many rows of a large graph are searched. With infinity, all are.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write the links to.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it, such as a reviewer's,
            and ``save`` the model of another graph.
        report: A folder to write the report to.
        save: Without a model, the file to save the trained one to.
        seed: The random seed of that training.
        progress: Whether to show bars.
        settings: Its ``recipe``, such as ``"quick"``, and settings of that to change.

    Returns:
        The model, and a summary of the ``links``, their ``meaning``, the ``precision`` to expect, and whether the
        search was ``exact``. If rows were deleted since the model was trained, ``deleted_links`` counts them.
    """
    check_search(top, effort, missing)
    if model is not None and (settings or save is not None):
        raise InputError(f"{min(settings, default='save')} is for training a model, and one was given")
    clock, kg = Clock(), common.graph_of(graph, split=model is None)
    if model is None:
        resolved_names(kg, relation, head, tail)  # A mistake shows before the training, not after it.
        path = None if save is None else Path(save)
        with (
            tabling(out, [kg.source, save], overwrite),
            common.reporting(report, None),
            model_file(path, None if overwrite else kg),
        ):
            log.info("Training a model first.%s", " Pass --save MODEL to keep it." * (save is None))
            settings |= {"seed": seed, "checkpoint": checkpoint_of(path), "progress": progress}
            with running(Pipeline(kg, all_links=True, **settings), path) as model:
                pass
    search: dict[str, Any] = {"top": top, "missing": missing, "effort": effort, "progress": progress}
    result = Session(kg, model).predictions(relation, head, tail, out=out, overwrite=overwrite, report=report, **search)
    return clock.result(result.summary, result.report, result.model)


def score(model: Model, kg: Graph, candidates: Any, **options: Any) -> pd.DataFrame:
    """Gives each of some links the chance that it is true: ``kgcr score``.

    Args:
        model: A link predictor, or its file.
        kg: The graph, or its source. All its links are known, whatever their split.
        candidates: A file, a DataFrame or a list of triples, by id or by display name.
        options: Those of :meth:`Session.score`, such as ``label``, ``missing`` and ``out``.

    Returns:
        The table that :meth:`Session.score` describes: the candidates, with a ``score`` and ``known``.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> model = train(kg, "n3", hidden_channels=32, epochs=2)
        >>> score(model, kg, [("virus", "isa", "organism"), ("virus", "isa", "bird")])["known"].tolist()
        [True, False]
    """
    return Session(kg, model).score(candidates, **options)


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
        options: Those of :meth:`Session.ask_all`, such as ``top``, ``solver`` and ``out``.

    Returns:
        The known answers, and then the predicted ones from the likeliest on. For a list or a file of questions, one
        table of all their answers.

    Example:
        >>> links = [("flu", "causes", "fever"), ("aspirin", "treats", "fever")]
        >>> [answer.chain() for answer in ask(links, "SELECT ?drug { :flu :causes ?x . ?drug :treats ?x }")]
        [['flu –causes→ fever', 'aspirin –treats→ fever']]
    """
    return Session(kg, model).ask(query, **options)


def ask_all(
    graph: Graph, questions: PathLike | Sequence[Question], model: Model | None = None, **options: Any
) -> list[Answers]:
    """Answers some questions: ``kgcr ask``.

    Args:
        graph: The graph, or its source.
        questions: As in :meth:`Session.ask_all`.
        model: A link predictor or a solver, or its file. Without one, only known answers are found.
        options: Those of :meth:`Session.ask_all`, such as ``top``, ``solver`` and ``out``.

    Returns:
        The answers to each question.
    """
    return Session(graph, model).ask_all(questions, **options)
