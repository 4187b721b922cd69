"""The search for the links that a graph is missing, and their reasons."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_kgcr.arguments import checked
from torch_kgcr.errors import InputError, require_positive
from torch_kgcr.graph import KnowledgeGraph
from torch_kgcr.io.sheets import with_names
from torch_kgcr.nn import Reason
from torch_kgcr.nn.fusion.calibrator import check_missing
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.missing.reasons import likenesses
from torch_kgcr.nn.missing.search import Found, best_links, best_of_rows, ranked
from torch_kgcr.nn.predictors.rules.rules import BoundRules
from torch_kgcr.workflows.common import log

REASONS = 3
_LEAST_WEIGHT = 0.01  # A lighter peer says too little to be shown.


def check_search(top: int, effort: float, missing: float) -> int:
    """Refuses wrong options of a search, and returns ``top`` as an integer."""
    top = checked("top", top, int)
    require_positive(top=top, effort=checked("effort", effort, float))
    check_missing(missing)
    return top


def resolved_names(kg: KnowledgeGraph, relation: str | None, head: str | None, tail: str | None) -> dict[str, str]:
    """The ids of those of a relation, a head and a tail that are given, which may be display names."""
    given = {"relation": (relation, kg.relations), "head": (head, kg.entities), "tail": (tail, kg.entities)}
    return {role: known[known.index(name)] for role, (name, known) in given.items() if name is not None}


def search_links(
    scorer: BoundFusion, kg: KnowledgeGraph, chosen: dict[str, str], top: int, effort: float, progress: bool
) -> Found:
    """The likeliest links that have the ``chosen`` relation, head and tail."""
    assert scorer.domains is not None
    try:
        names = [chosen["relation"]] if "relation" in chosen else [r for r in kg.relations if r not in kg.descriptive]
        relations = torch.tensor(kg.relations.ids_of(names), dtype=torch.long, device=kg.device)
        roles = enumerate(("head", "tail"))
        ends = {turn: kg.entities.ids_of([chosen[role]])[0] for turn, role in roles if role in chosen}
    except InputError as error:
        raise InputError(f"the model is older than a name in the question ({error}); train it again") from None
    for turn, entity in ends.items() if "relation" in chosen else ():
        if objection := scorer.domains.objection(entity, int(relations) + turn * kg.num_relations):
            raise InputError(objection)
    if len(ends) == 2:
        links = torch.stack([torch.full_like(relations, ends[0]), relations, torch.full_like(relations, ends[1])])
        for rel in relations[scorer.observed.contains(*links)].tolist():
            log.info("The graph has the link %s already.", Reason(1, [(ends[0], rel, ends[1])]).text(kg))
        return ranked(scorer, links, top)
    for turn, entity in ends.items():
        rows = (relations + turn * kg.num_relations) * kg.num_nodes + entity
        return best_of_rows(scorer, rows, top, effort, progress)
    return best_links(scorer, relations, top, effort, progress)


def described_links(
    scorer: BoundFusion, rules: BoundRules | None, kg: KnowledgeGraph, links: Tensor, scores: Tensor
) -> list[dict[str, Any]]:
    """``[3, E]`` links by name, with their scores, their best reasons, and how many more each has.

    The reasons are those of ``rules`` or, with ``None``, the predictor's own. The composite weights take the last
    place, and any that the rules leave free. A link without any reason gets its most alike observed link.
    """
    triples = links.T.tolist()
    found: list[list[Reason]] = [[] for _ in triples]
    counts, note = [0] * len(triples), "weight {:.2g}"
    if rules is not None:
        (found, counts), note = rules.reasons_of(links, REASONS + 4), "holds {:.0%}"
        found = [_distinct(reasons)[:REASONS] for reasons in found]
    elif scorer.predictor is not scorer.composite:
        found = [scorer.predictor.reasons(*link, REASONS) for link in triples]  # type: ignore[attr-defined]
        counts = list(map(len, found))
    rows = [[reason.by_name(kg) | {"note": note.format(reason.weight)} for reason in reasons] for reasons in found]
    if scorer.composite is not None:
        for i, (reasons, count) in enumerate(zip(*scorer.composite.reasons_of(links, REASONS), strict=True)):
            cited = [reason.links for reason in found[i]]
            reasons = [reason for reason in reasons if reason.weight >= _LEAST_WEIGHT and reason.links not in cited]
            peers = [described_peer(kg, triples[i], reason) for reason in reasons]
            peers = peers[: max(1, REASONS - len(rows[i]))]
            rows[i] = rows[i][: REASONS - len(peers)] + peers
            counts[i] += count if rules is None else len(peers)
    bare = [i for i, reasons in enumerate(rows) if not reasons]
    for i, like in zip(bare, likenesses(scorer, links[:, bare]), strict=True):
        if like is not None:
            alike = f"{kg.entities.label(like.entity)} is like {kg.entities.label(like.peer)}"
            rows[i] = [like.reason.by_name(kg) | {"note": alike}]
    return [
        with_names(kg, {"head": kg.entities[head], "relation": kg.relations[rel], "tail": kg.entities[tail]})
        | {"score": score, "reasons": reasons, "more_reasons": max(0, count - len(reasons))}
        for (head, rel, tail), score, reasons, count in zip(triples, scores.tolist(), rows, counts, strict=True)
    ]


def described_peer(kg: KnowledgeGraph, link: Sequence[int], reason: Reason) -> dict[str, Any]:
    """A reason of the composite weights for a forward ``link``, by name, with a note on whose peer it cites."""
    end = 0 if reason.links[0][0] != link[0] else 2
    entity, peer = (kg.entities.label(triple[end]) for triple in (link, reason.links[0]))
    return reason.by_name(kg) | {"note": f"{entity} is like {peer}, with weight {reason.weight:.2g}"}


def _distinct(reasons: list[Reason]) -> list[Reason]:
    """One link can ground a path rule, and rules with either end as their constant."""
    first: dict[tuple[Any, ...], Reason] = {}
    for reason in reasons:
        first.setdefault(tuple(reason.links), reason)
    return list(first.values())
