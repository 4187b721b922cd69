"""The entities that a model composes a head from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError, require_positive, unknown
from torch_kgcr.explain.risk import connected_mask, residual_ratio, solved_weights, training_view
from torch_kgcr.graph import KnowledgeGraph, TripleIndex
from torch_kgcr.graph.edges import check_ids
from torch_kgcr.graph.sparse import expand, find
from torch_kgcr.nn import Predictor, Scorer
from torch_kgcr.nn.modes import evaluating
from torch_kgcr.nn.record import record_of
from torch_kgcr.nn.vectors import as_real

if TYPE_CHECKING:
    import pandas as pd

VIEWS = ("factorization", "distance", "prototype", "solved")
TOP = 8


def view_of(model: Predictor, scorer: Scorer, view: str | None) -> str:
    """The view to take of a model. One that we trained with DURA is seen as distances, as in the paper."""
    if view is not None and view not in VIEWS:
        raise unknown("view", view, VIEWS)
    record = record_of(model)
    return view or ("distance" if record is not None and record.recipe.loss.dura else scorer.view)


def composition_weights(
    model: Predictor, train: Data, head: int, rel_type: int, view: str | None = None
) -> tuple[Tensor, Tensor]:
    """The other heads of a relation and their weights α in the composition of ``head``, the most relied on first.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        train: The training links.
        head: The head's id.
        rel_type: The relation's id, or ``r + num_relations`` for an inverse.
        view: ``"factorization"``: the minimum-norm least-squares coefficients (Cui and Zhang 2024, Eq. 8).
            ``"distance"``: the distances of Eq. 14 and 19, where lower means closer. ``"prototype"``: the scores of
            Eq. 16. ``"solved"``: the weights of :class:`~torch_kgcr.nn.Composite`, which lists only the head's
            peers. By default, the model's own.

    Returns:
        The ``[K]`` heads, and their ``[K]`` weights.
    """
    scorer, index = training_view(model, train)
    heads = torch.tensor([head], device=index.device)
    check_ids(heads, index.num_nodes, "entity")
    check_ids(heads.new_tensor([rel_type]), 2 * index.num_relations, "relation")
    with evaluating(model):
        others, weights = ranked_weights(scorer, index, heads, rel_type, view_of(model, scorer, view))
    return others[others != head], weights[others != head]


def ranked_weights(
    scorer: Scorer, index: TripleIndex, head_index: Tensor, rel_type: int, view: str, top: int | None = None
) -> tuple[Tensor, Tensor]:
    """``[B, K]`` heads of a relation and their weights, the most relied on first. The head itself fills up a row."""
    others = index.heads(rel_type)
    if len(others) == 0:
        return others.expand(len(head_index), 0), others.double().expand(len(head_index), 0)
    own, pool = ((ids, torch.full_like(ids, rel_type)) for ids in (head_index, others))
    if view == "solved":
        weights = solved_weights(scorer).peers_of(head_index)[:, others].double()
        others, weights = others.where(weights != 0, head_index[:, None]), weights.where(weights != 0, -torch.inf)
        weights, order = weights.sort(descending=True, stable=True)
        return others.gather(1, order[:, :top]), weights[:, :top]
    if view == "prototype":
        weights = scorer.prototype_scores(*own)[:, others].double()
    elif view == "distance":
        weights = torch.cdist(scorer.translate(*own).double(), scorer.translate(*pool).double())
    else:
        targets, basis = (as_real(scorer.factors(ids, rel, ids)[0]).double() for ids, rel in (own, pool))
        weights = _least_squares(basis, targets, *find(others, head_index))
    rank = (weights if view == "distance" else -weights).masked_fill(others == head_index[:, None], torch.inf)
    order = rank.argsort(dim=1, stable=True)[:, :top]
    weights = weights.gather(1, order)
    return others[order], weights.relu() if view == "prototype" else weights


def _least_squares(basis: Tensor, targets: Tensor, position: Tensor, inside: Tensor) -> Tensor:
    """Each target's minimum-norm coefficients over the rows of ``basis``, less its own row if it is ``inside``.

    One SVD serves all targets: leaving a row out is a correction of rank one.
    """
    u, s, vh = torch.linalg.svd(basis, full_matrices=False)
    rank = int((s > 1e-6 * s[0]).sum())
    u, s, vh = u[:, :rank], s[:rank], vh[:rank]
    weights = (targets @ vh.T / s) @ u.T
    own = u[position[inside]]
    leverage = own.square().sum(1, keepdim=True)
    # With leverage 1 the other rows do not span it, and the coefficients are those of its projection.
    projected = -((own / s.square()) @ u.T) / (own / s).square().sum(1, keepdim=True)
    weights[inside] = torch.where(leverage > 1 - 1e-9, projected, weights[inside] / (1 - leverage))
    return weights


def jaccard(index: TripleIndex, left: Tensor, right: Tensor) -> Tensor:
    """The Jaccard coefficient between the ``(relation, tail)`` sets of each two entities."""
    left_size, right_size = index.links_of(left)[1], index.links_of(right)[1]
    fewer, more = left.where(left_size <= right_size, right), right.where(left_size <= right_size, left)
    pair, link = expand(*index.links_of(fewer))
    common = torch.bincount(
        pair[index.contains(more[pair], index.relation_of(link), index.tails[link])], minlength=len(left)
    )
    return common / (left_size + right_size - common).clamp(min=1)


@dataclass(repr=False)
class Composition:
    """How a model composes the head of ``(head, relation, ?)``.

    Attributes:
        head: The head's name.
        relation: The relation's name, after ``^`` if it is the inverse.
        view: What the weights are. See :func:`composition_weights`.
        entities: The ``entity`` and ``weight`` of the most relied on, and whether each is ``connected`` to the head.
        tail: The model's best tail.
        residual_ratio: The share of that triple that no composition accounts for (Eq. 9).
        rationality: The mean Jaccard coefficient between the links of the head and those of each of its top 8.
        display: The display names of any of the above.
    """

    head: str
    relation: str
    view: str
    entities: list[dict[str, Any]]
    tail: str
    residual_ratio: float
    rationality: float
    display: dict[str, str] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """Returns ``entities`` as a table."""
        import pandas as pd

        table = pd.DataFrame(self.entities, columns=["entity", "weight", "connected"])
        if (names := table["entity"].map(self.display)).notna().any():
            table.insert(1, "name", names)
        return table

    def __repr__(self) -> str:
        return f"{self.to_frame()}\nresidual ratio {self.residual_ratio:.3f}, rationality {self.rationality:.3f}"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()


def explain(
    model: Predictor,
    kg: KnowledgeGraph,
    head: str | int,
    relation: str | int,
    *,
    inverse: bool = False,
    top: int = TOP,
    view: str | None = None,
) -> Composition:
    """The entities that a model reasons from when it answers ``(head, relation, ?)``: the paper's Figure 1.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        kg: The graph. Only its training links are used, in both directions.
        head: The head.
        relation: The relation.
        inverse: Whether the question is ``(?, relation, head)``.
        top: How many entities to list.
        view: See :func:`composition_weights`.

    Returns:
        The entities with their weights, and how rational that choice is.
    """
    require_positive(top=top)
    head, forward = kg.entities.index(head), kg.relations.index(relation)
    if (record := record_of(model)) is not None:
        names = kg.entities[head], kg.relations[forward]
        kg = record.align(kg)
        if not record.inductive:
            record.compare(kg).check(inductive=False)
        head, forward = kg.entities.index(names[0]), kg.relations.index(names[1])
    scorer, index = training_view(model, kg.train)
    rel_type = forward + inverse * kg.num_relations
    others, weights = composition_weights(model, kg.train, head, rel_type, view)
    if len(others) == 0:
        who = "peer of the head" if view_of(model, scorer, view) == "solved" else "other entity"
        raise InputError(f"nothing to compose from: no {who} has the relation {kg.relations[forward]!r} in train")
    row = others.new_tensor([head]), others.new_tensor([rel_type])
    with evaluating(model):
        tail = scorer.score_tails(*row).argmax(1)
    columns = others[:top].tolist(), weights[:top].tolist(), connected_mask(index, head)[others[:top]].tolist()
    shown, arrow = [head, int(tail), *columns[0]] if kg.entities.display else [], "^" * inverse
    display = {kg.entities[entity]: kg.entities.label(entity) for entity in shown}
    display |= {arrow + kg.relations[forward]: arrow + kg.relations.label(forward)} if kg.relations.display else {}
    return Composition(
        head=kg.entities[head],
        relation=arrow + kg.relations[forward],
        view=view_of(model, scorer, view),
        entities=[{"entity": kg.entities[e], "weight": w, "connected": c} for e, w, c in zip(*columns, strict=True)],
        tail=kg.entities[int(tail)],
        residual_ratio=float(residual_ratio(model, kg.train, *row, tail)),
        rationality=float(jaccard(index, row[0].expand_as(others[:TOP]), others[:TOP]).mean()),
        display=display,
    )


def typical(model: Predictor, kg: KnowledgeGraph) -> Composition | None:
    """Returns :func:`explain` of ``model`` for the best-linked head of the relation of ``kg`` with the most heads.

    It is ``None`` if there is nothing to compose that head from.
    """
    index = TripleIndex(kg.train)
    relation = int(torch.bincount(index.split_key(index.keys)[1])[: kg.num_relations].argmax())
    heads = index.heads(relation)
    head = int(heads[index.links_of(heads)[1].argmax()])
    return explain(model, kg, head, relation) if len(composition_weights(model, kg.train, head, relation)[0]) else None
