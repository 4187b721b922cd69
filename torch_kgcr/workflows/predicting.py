"""The links that a graph is missing."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io.sheets import with_names
from torch_kgcr.nn import Fusion, Reason
from torch_kgcr.nn.missing.reasons import likenesses
from torch_kgcr.nn.missing.search import Found, best_links, best_of_rows, ranked
from torch_kgcr.nn.odds import MISSING, check_missing
from torch_kgcr.nn.predictors.rules.rules import BoundRules
from torch_kgcr.nn.record import record_of
from torch_kgcr.training import mine_rules
from torch_kgcr.training.measuring import kept, measured
from torch_kgcr.workflows import common
from torch_kgcr.workflows.common import Clock, Graph, Model, PathLike, Result, log
from torch_kgcr.workflows.tables import tabling
from torch_kgcr.workflows.training import model_file, trained
from torch_kgcr.workflows.using import Rater, deletion_flag, model_for_use, predictor_of, rating, split_for

if TYPE_CHECKING:
    import pandas as pd

    from torch_kgcr.report.predictions import Predictions

REASONS = 3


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
    found = predictions(kg, model, relation=relation, head=head, tail=tail, top=top, **options).report.predictions
    assert found is not None
    table = found.to_frame()
    table.attrs |= deletion_flag(found.change)
    return table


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
        missing: The share of its true links that the graph is supposed to lack. It changes scores, not their order.
        effort: The factor on how many rows of a large graph are searched. With infinity, all are.
        out: A ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file to write the links to.
        overwrite: Whether ``out`` may replace a file that is not as an earlier run left it, such as a reviewer's,
            and ``save`` the model of another graph.
        report: A folder to write the report to.
        save: Without a model, the file to save the trained one to.
        seed: The random seed of that training.
        progress: Whether to show bars.
        settings: Settings of its recipe to change.

    Returns:
        The model, and a summary of the ``links``, their ``meaning``, the ``precision`` to expect, and whether the
        search was ``exact``. If rows were deleted since the model was trained, ``deleted_links`` counts them.
    """
    top = checked("top", top, int)
    require_positive(top=top, effort=checked("effort", effort, float))
    check_missing(missing)
    if model is not None and (settings or save is not None):
        raise InputError(f"{min(settings, default='save')} is for training a model, and one was given")
    clock, kg = Clock(), common.graph_of(graph, split=model is None)
    inputs = [kg.source, save if model is None else model]
    if model is not None:
        model, kg = model_for_use(model, kg)
        model = predictor_of(model)
    kg = common.described_by(model, kg)
    chosen = {"relation": relation, "head": head, "tail": tail}
    for role, name in chosen.items():  # A misspelt name fails before the training, not after it.
        known = kg.relations if role == "relation" else kg.entities
        chosen[role] = None if name is None else known[known.index(name)]
    page = common.new_report(kg)
    with tabling(out, inputs, overwrite) as write, common.reporting(report, page):
        if model is None:
            log.info("Training a model first.%s", " Pass --save MODEL to keep it." * (save is None))
            path = None if save is None else Path(save)
            with (
                model_file(path, None if overwrite else kg),
                trained(kg, "default", seed, path, progress, None, True, settings) as model,
            ):
                pass
        found = predicted(model, kg, top, chosen, missing, effort, report is not None, progress)
        page.predictions, page.record = found, record_of(model)
        if found.change is not None and found.change.deleted.numel():
            page.caveats.append(common.deletion_note(found.change))
        page.link_metrics = {} if page.record is None else kept(page.record)
        if report is not None:
            page.kg = kg if page.on_all_links else split_for(model, kg)
            page.link_metrics = page.link_metrics or measured(model, page.kg, progress, ["test"])
        if out is not None:
            write(found.to_frame(), found.meaning)
    summary = {"links": found.links, "meaning": found.meaning, "precision": found.precision(), "exact": found.exact}
    return clock.result(summary | deletion_flag(found.change), page, model)


def predicted(
    model: Any,
    kg: KnowledgeGraph,
    top: int = 100,
    chosen: dict[str, str | None] | None = None,
    missing: float = MISSING,
    effort: float = 1,
    for_report: bool = True,
    progress: bool = False,
) -> Predictions:
    """The best links of some relation, head or tail. For a report, the search goes on to a thousand."""
    from torch_kgcr.report.predictions import TOPS, Predictions  # It loads matplotlib.

    with rating(model, kg, progress) as rater:
        kg, found = rater.kg, _search(rater, max(top, TOPS[-1] * for_report), effort, **chosen or {})
        listed, scores = found.links[:, :top], rater.odds(found.logits.cpu().double(), missing)
        reasons = _reasons(rater, listed, isinstance(model, Fusion))
    if not found.exact:
        log.info("The search took the most promising entities, and may have missed some links. --effort 3 takes more.")
    links = [
        with_names(kg, {"head": kg.entities[h], "relation": kg.relations[r], "tail": kg.entities[t]})
        | {"score": score, "reasons": own, "more_reasons": more}
        for (h, r, t), score, (own, more) in zip(listed.T.tolist(), scores.tolist(), reasons, strict=False)
    ]
    return Predictions(
        kg,
        links,
        found.links[1].cpu().numpy(),
        scores.numpy(),
        missing,
        found.exact,
        rater.reliability,
        rater.odds.links,
        rater.change,
    )


def _search(
    rater: Rater, top: int, effort: float, relation: str | None = None, head: str | None = None, tail: str | None = None
) -> Found:
    kg, evidence = rater.kg, rater.evidence
    try:
        names = [name for name in kg.relations if name not in kg.descriptive] if relation is None else [relation]
        relations = torch.tensor(kg.relations.ids_of(names), dtype=torch.long, device=kg.device)
        ends = {turn: kg.entities.ids_of([name])[0] for turn, name in enumerate((head, tail)) if name is not None}
    except InputError as error:
        raise InputError(f"the model is older than a name in the question ({error}); train it again") from None
    for turn, entity in ends.items() if relation is not None else ():
        if objection := evidence.domains.objection(entity, int(relations) + turn * kg.num_relations):
            raise InputError(objection)
    if len(ends) == 2:
        links = torch.stack([torch.full_like(relations, ends[0]), relations, torch.full_like(relations, ends[1])])
        for rel in relations[evidence.index.contains(*links)].tolist():
            log.info("The graph has the link %s already.", Reason(1, [(ends[0], rel, ends[1])]).text(kg))
        return ranked(evidence, links, top)
    for turn, entity in ends.items():
        return best_of_rows(evidence, (relations + turn * kg.num_relations) * kg.num_nodes + entity, top, effort)
    return best_links(evidence, relations, top, effort)


def _reasons(rater: Rater, links: Tensor, fused: bool) -> list[tuple[list[dict[str, Any]], int]]:
    """The best reasons of each link, and how many more rules it has.

    A model without reasons of its own gets the short rules that agree with it. Without a rule, a link gets its like.
    """
    kg, scorer = rater.kg, rater.evidence.scorer
    (rules, vectors), own = scorer.evidence, scorer.scorer
    found: list[list[Reason]]
    if fused or isinstance(own, BoundRules) or not hasattr(own, "reasons"):
        if not fused:
            rules = own if isinstance(own, BoundRules) else BoundRules(mine_rules(kg.full, 2), scorer.observed)
        (found, counts), note = rules.reasons_of(links, REASONS + 4), "holds {:.0%}"
        found = [_distinct(reasons)[:REASONS] for reasons in found]
    else:
        found = [own.reasons(*link, REASONS) for link in links.T.tolist()]
        counts, note = list(map(len, found)), "weight {:.2g}"
    rows = [[reason.by_name(kg) | {"note": note.format(reason.weight)} for reason in reasons] for reasons in found]
    bare = [i for i, reasons in enumerate(found) if not reasons]
    for i, like in zip(bare, likenesses(vectors, links[:, bare]), strict=True):
        if like is not None:
            alike = f"{kg.entities.label(like.entity)} is like {kg.entities.label(like.peer)}"
            rows[i] = [like.reason.by_name(kg) | {"note": alike}]
    return [(reasons, max(0, count - len(reasons))) for reasons, count in zip(rows, counts, strict=True)]


def _distinct(reasons: list[Reason]) -> list[Reason]:
    """One link can ground a path rule, and rules with either end as their constant."""
    first: dict[tuple[Any, ...], Reason] = {}
    for reason in reasons:
        first.setdefault(tuple(reason.links), reason)
    return list(first.values())
