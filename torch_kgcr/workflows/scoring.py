"""Rating a table of candidate links."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torch_kgcr.errors import InputError
from torch_kgcr.evaluation.classification import auc, cross_validated, verdicts
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io.candidates import Candidates
from torch_kgcr.io.layout import ROLES
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.workflows.common import log
from torch_kgcr.workflows.tables import given_names

_DELETED = "deleted from the graph: the model was trained on this link, so it cannot judge it"


def scored_table(
    scorer: BoundFusion, kg: KnowledgeGraph, given: Candidates, others: Candidates | None, progress: bool
) -> pd.DataFrame:
    """The table of ``given`` with scores. With labels, its ``attrs`` have metrics, by thresholds from ``others``."""
    if others is not None and (given.labels is None or others.labels is None):
        raise InputError("--thresholds needs true and false labels in both tables; name their column with --label")
    if unnamed := int((given.notes != "").sum()):
        log.info("Rows that are not scored, since the graph lacks a name: %s. See their note.", f"{unnamed:,}")
    notes = np.where(_is_memorised(scorer, given).cpu().numpy(), _DELETED, given.notes)
    scores, known = _rated(scorer, given, progress)
    ours = {"score": scores, "known": known} | ({"note": notes} if (notes != "").any() else {})
    table = _with_room(given, kg, list(ours)).assign(**ours)
    table.attrs = {"columns": given.columns}
    if given.labels is not None:
        table.attrs |= _metrics(scorer, given, scores, known, others, progress)
    return table


def _with_room(given: Candidates, kg: KnowledgeGraph, ours: list[str]) -> pd.DataFrame:
    """The candidates' table with display names, in which no column has the name of one of ``ours``."""
    table = given.table.rename(columns=given_names(given.table, ours))
    for role, ids in zip(ROLES, given.links.cpu().numpy(), strict=True):
        known = kg.relations if role == "relation" else kg.entities
        if known.display and role in given.columns and f"{role}_name" not in table:
            table[f"{role}_name"] = np.array([*known.labels.values(), ""], dtype=object)[ids]
    return table


def _is_memorised(scorer: BoundFusion, given: Candidates) -> Tensor:
    """Whether each row is a link that the model was trained on and the graph lacks."""
    assert scorer.deleted is not None
    return (given.links >= 0).all(0) & scorer.deleted.contains(*given.links.clamp(min=0))


def _rated(scorer: BoundFusion, given: Candidates, progress: bool) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each row, or NaN, and whether it is a known link."""
    valid = (given.links >= 0).all(0) & ~_is_memorised(scorer, given)
    known = valid & scorer.observed.contains(*given.links.clamp(min=0))
    scores = np.where(known.cpu().numpy(), 1.0, np.nan)
    scores[(valid & ~known).cpu().numpy()] = scorer.link_probabilities(given.links[:, valid & ~known], progress).numpy()
    return scores, known.cpu().numpy()


def _judged(
    scorer: BoundFusion, given: Candidates, scores: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, relations and labels of the rows that have all three and are not known."""
    assert given.labels is not None
    rows = ~(known | np.isnan(scores) | np.isnan(given.labels))
    if seen := int((known & ~np.isnan(given.labels)).sum()):
        log.info("%s labelled links are in the graph already, so they measure nothing and are left out.", f"{seen:,}")
    if learned := int((_is_memorised(scorer, given).cpu().numpy() & ~np.isnan(given.labels)).sum()):
        log.info("The model was trained on %s labelled links, so they are left out of the metrics.", f"{learned:,}")
    if blank := int(np.isnan(given.labels).sum()):
        log.info("Rows whose label is neither true nor false, which are left out of the metrics: %s.", f"{blank:,}")
    return scores[rows], given.links[1].cpu().numpy()[rows], given.labels[rows] > 0


def _metrics(
    scorer: BoundFusion,
    given: Candidates,
    scores: np.ndarray,
    known: np.ndarray,
    others: Candidates | None,
    progress: bool,
) -> dict[str, Any]:
    scores, relations, labels = _judged(scorer, given, scores, known)
    if labels.all() or not labels.any():
        log.info("There is no accuracy or AUC: they need both true and false links that the model has not seen.")
        return {}
    if others is None:
        said = cross_validated(scores, relations, labels)
    else:
        tuning = _judged(scorer, others, *_rated(scorer, others, progress))
        if tuning[2].all() or not tuning[2].any():
            raise InputError("--thresholds needs both true and false links that the graph lacks")
        said = verdicts(scores, relations, *tuning)
    how = "cross-validated" if others is None else "given"
    metrics = {"accuracy": float((said == labels).mean()), "auc": auc(scores, labels)}
    return {"metrics": metrics | {"labelled": len(labels), "thresholds": how}}
