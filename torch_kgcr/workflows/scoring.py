"""Rating a table of candidate links."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.classification import auc, cross_validated, verdicts
from torch_kgcr.io.candidates import Candidates, read_candidates
from torch_kgcr.io.layout import ROLES, Format
from torch_kgcr.nn.odds import MISSING, check_missing, meaning
from torch_kgcr.workflows import common
from torch_kgcr.workflows.common import Graph, Model, PathLike, log
from torch_kgcr.workflows.tables import given_names, tabling
from torch_kgcr.workflows.using import Rater, deletion_flag, model_for_use, predictor_of, rating

_DELETED = "deleted from the graph: the model was trained on this link, so it cannot judge it"


def score(
    model: Model,
    kg: Graph,
    candidates: Any,
    *,
    label: str | None = None,
    thresholds: Any = None,
    missing: float = MISSING,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """Gives each of some links the chance that it is true: ``kgcr score``.

    Args:
        model: A link predictor, or its file.
        kg: The graph, or its source. All its links are known, whatever their split.
        candidates: A file, a DataFrame or a list of triples, by id or by display name.
        label: The column that says which are true. By default one with such a name as ``label`` or ``correct``.
        thresholds: Other labelled links, likewise, to choose each relation's threshold on. Without them, each fifth of
            the candidates is judged by thresholds from the rest.
        missing: The share of its true links that the graph is supposed to lack.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write the table to.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it.
        progress: Whether to show bars.
        reading: For the candidates: ``columns``, ``header``, ``delimiter``, ``encoding`` and ``sheet``, as in
            :func:`~torch_kgcr.read_graph`.

    Returns:
        The candidates in their order and with all their columns, any display names, a ``score`` and ``known``. A known
        link scores 1. A row has no score if it has an unknown name, or if the model was trained on it and the graph
        now lacks it. A ``note`` says which. A given column with one of our names ends in ``_given``. The table's
        ``attrs`` have the ``meaning`` of a score, the ``columns`` of head, relation and tail and, with labels, the
        ``metrics``: ``accuracy`` and ``auc`` over the links that have a score and are not known.

    Example:
        >>> from torch_kgcr import read_graph, train
        >>> kg = read_graph("umls")
        >>> model = train(kg, "n3", hidden_channels=32, epochs=2)
        >>> score(model, kg, [("virus", "isa", "organism"), ("virus", "isa", "bird")])["known"].tolist()
        [True, False]
    """
    check_missing(missing)
    kg, options = common.graph_of(kg, split=False), Format(**reading)
    loaded, kg = model_for_use(model, kg)
    loaded = predictor_of(loaded)
    with rating(loaded, kg, progress, only_memorised=True) as rater:
        given = read_candidates(candidates, rater.kg, options, label)
        others = None if thresholds is None else read_candidates(thresholds, rater.kg, options, label)
        if others is not None and (given.labels is None or others.labels is None):
            raise InputError("--thresholds needs true and false labels in both tables; name their column with --label")
        if unnamed := int((given.notes != "").sum()):
            log.info("Rows that are not scored, since the graph lacks a name: %s. See their note.", f"{unnamed:,}")
        notes = np.where(_is_memorised(rater, given).cpu().numpy(), _DELETED, given.notes)
        has_notes = (notes != "").any()
        table = _with_room(given, rater, ["score", "known", "note"] if has_notes else ["score", "known"])
        with tabling(out, [model, kg.source, candidates, thresholds], overwrite) as write:
            scores, known = _rated(rater, given, missing)
            table = table.assign(score=scores, known=known)
            table = table.assign(note=notes) if has_notes else table
            table.attrs = {"meaning": meaning(missing), "columns": given.columns} | common.partial_flag(loaded)
            table.attrs |= deletion_flag(rater.change)
            if given.labels is not None:
                table.attrs |= _metrics(rater, given, scores, known, others, missing)
            write(table, meaning(missing))
    return table


def _with_room(given: Candidates, rater: Rater, ours: list[str]) -> pd.DataFrame:
    """The candidates' table with display names, in which no column has the name of one of ``ours``."""
    table = given.table.rename(columns=given_names(given.table, ours))
    for role, ids in zip(ROLES, given.links.cpu().numpy(), strict=True):
        known = rater.kg.relations if role == "relation" else rater.kg.entities
        if known.display and role in given.columns and f"{role}_name" not in table:
            table[f"{role}_name"] = np.array([*known.labels.values(), ""], dtype=object)[ids]
    return table


def _is_memorised(rater: Rater, given: Candidates) -> Tensor:
    """Whether each row is a link that the model was trained on and the graph lacks."""
    assert rater.evidence.deleted is not None
    return (given.links >= 0).all(0) & rater.evidence.deleted.contains(*given.links.clamp(min=0))


def _rated(rater: Rater, given: Candidates, missing: float) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each row, or NaN, and whether it is a known link."""
    valid = (given.links >= 0).all(0) & ~_is_memorised(rater, given)
    known = valid & rater.evidence.index.contains(*given.links.clamp(min=0))
    scores = np.where(known.cpu().numpy(), 1.0, np.nan)
    logits = rater.evidence.links(given.links[:, valid & ~known]).cpu().double()
    scores[(valid & ~known).cpu().numpy()] = rater.odds(logits, missing).numpy()
    return scores, known.cpu().numpy()


def _judged(
    rater: Rater, given: Candidates, scores: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, relations and labels of the rows that have all three and are not known."""
    assert given.labels is not None
    rows = ~(known | np.isnan(scores) | np.isnan(given.labels))
    if seen := int((known & ~np.isnan(given.labels)).sum()):
        log.info("%s labelled links are in the graph already, so they measure nothing and are left out.", f"{seen:,}")
    if learned := int((_is_memorised(rater, given).cpu().numpy() & ~np.isnan(given.labels)).sum()):
        log.info("The model was trained on %s labelled links, so they are left out of the metrics.", f"{learned:,}")
    if blank := int(np.isnan(given.labels).sum()):
        log.info("Rows whose label is neither true nor false, which are left out of the metrics: %s.", f"{blank:,}")
    return scores[rows], given.links[1].cpu().numpy()[rows], given.labels[rows] > 0


def _metrics(
    rater: Rater, given: Candidates, scores: np.ndarray, known: np.ndarray, others: Candidates | None, missing: float
) -> dict[str, Any]:
    scores, relations, labels = _judged(rater, given, scores, known)
    if labels.all() or not labels.any():
        log.info("There is no accuracy or AUC: they need both true and false links that the model has not seen.")
        return {}
    if others is None:
        said = cross_validated(scores, relations, labels)
    else:
        tuning = _judged(rater, others, *_rated(rater, others, missing))
        if tuning[2].all() or not tuning[2].any():
            raise InputError("--thresholds needs both true and false links that the graph lacks")
        said = verdicts(scores, relations, *tuning)
    how = "cross-validated" if others is None else "given"
    metrics = {"accuracy": float((said == labels).mean()), "auc": auc(scores, labels)}
    return {"metrics": metrics | {"labelled": len(labels), "thresholds": how}}
