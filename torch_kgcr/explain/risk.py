"""Residual ratio and composition risk, in full: for reports, where training only samples."""

from copy import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.errors import InputError
from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.edges import check_triples
from torch_kgcr.graph.sparse import expand
from torch_kgcr.nn import Predictor, Scorer
from torch_kgcr.nn.modes import device_of, evaluating
from torch_kgcr.nn.predictors.adapt import scorer_for
from torch_kgcr.nn.predictors.composite.composite import BoundComposite
from torch_kgcr.nn.vectors import as_real


def training_view(model: Predictor, train: Data) -> tuple[Scorer, TripleIndex]:
    """A model as a scorer, and its training links on its device."""
    train = copy(train).to(device_of(model, train.edge_index.device))
    with evaluating(model):
        scorer = scorer_for(model, train)
    if isinstance(model, torch.nn.Module) and not all(value.isfinite().all() for value in model.parameters()):
        raise InputError("the model has NaN or infinite weights; its training may have diverged")
    return scorer, TripleIndex(train, num_relations=scorer.num_relations)


def solved_weights(scorer: Scorer) -> BoundComposite:
    """The composite predictor that a scorer is, or that it is the fusion of."""
    if not isinstance(predictor := getattr(scorer, "predictor", scorer), BoundComposite):
        raise InputError("the view solved is for Composite, and for a fusion around it")
    return predictor


def connected_mask(index: TripleIndex, head: int) -> Tensor:
    """``[N]``: :func:`~torch_kgcr.connected` of one head, on the links of an index and their inverses."""
    reached = index.keys.new_tensor([head])
    for _ in range(2):
        reached = index.tails[expand(*index.links_of(reached))[1]].unique()
    return torch.zeros(index.num_nodes, dtype=torch.bool, device=index.device).index_fill_(
        0, reached[reached != head], True
    )


def residual_ratio(model: Predictor, train: Data, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
    r"""The share of each triple that the relation's other heads cannot compose (Cui and Zhang 2024, Eq. 9).

    .. math:: \min_a \|e(h, r, t) - \textstyle\sum_{h_i \in KG(r)} a_i e(h_i, r, t)\| \, / \, \|e(h, r, t)\|

    A model that does not factorise has :math:`\mathrm{trans}(h, r)` for :math:`e`. With no other head, or with a zero
    vector, the ratio is 1. :class:`~torch_kgcr.nn.Composite` composes a head once for all relations, from connected
    entities. For it, this ratio and the composition risk are both the share of the head's vector that is left over.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        train: The training links.
        head_index: ``[B]`` heads.
        rel_type: ``[B]`` relations, which may be inverses.
        tail_index: ``[B]`` tails.

    Returns:
        ``[B]`` ratios from 0 to 1.
    """
    return _ratios(model, train, torch.stack([head_index, rel_type, tail_index]), False, None)


def composition_risk(
    model: Predictor,
    train: Data,
    head_index: Tensor,
    rel_type: Tensor,
    tail_index: Tensor,
    neighbors: int | None = None,
) -> Tensor:
    """:func:`residual_ratio` over the heads that are connected to the triple's own (Eq. 24).

    Links count in both directions. As many neighbours as the model has dimensions compose anything, and the risk is
    then 0.

    Args:
        model: Anything that :func:`~torch_kgcr.as_scorer` takes.
        train: The training links.
        head_index: ``[B]`` heads.
        rel_type: ``[B]`` relations, which may be inverses.
        tail_index: ``[B]`` tails.
        neighbors: The size of a fixed random draw of the connected heads, as in training. By default, all.

    Returns:
        ``[B]`` risks from 0 to 1.
    """
    return _ratios(model, train, torch.stack([head_index, rel_type, tail_index]), True, neighbors)


def _ratios(model: Predictor, train: Data, triples: Tensor, only_connected: bool, neighbors: int | None) -> Tensor:
    scorer, index = training_view(model, train)
    check_triples(triples, index.num_nodes, 2 * index.num_relations)
    if scorer.view == "solved":
        return solved_weights(scorer).weights.residual_ratio[triples[0].to(index.device)]
    ratios = torch.ones(triples.shape[1], device=index.device)
    heads = {rel: index.heads(rel) for rel in triples[1].unique().tolist()}
    with evaluating(model):
        for i, (head, rel, tail) in enumerate(triples.T.tolist()):  # Each is a least-squares problem of its own size.
            others = heads[rel][connected_mask(index, head)[heads[rel]] if only_connected else heads[rel] != head]
            if neighbors is not None:
                others = others[
                    torch.randperm(len(others), generator=torch.Generator().manual_seed(head), device="cpu")[:neighbors]
                ]
            ids = torch.cat([others.new_tensor([head]), others])
            if scorer.view == "factorization":
                h, r, t = scorer.factors(ids, ids.new_tensor([rel]), ids.new_tensor([tail]))
                vectors = as_real(h * (r * t)).double()
            else:
                vectors = scorer.translate(ids, torch.full_like(ids, rel)).double()
            if len(others) and vectors[0].any():
                ratios[i] = _distance_to_span(vectors[0], vectors[1:]) / vectors[0].norm()
    return ratios.masked_fill_(ratios < 1e-6, 0)


def _distance_to_span(vector: Tensor, rows: Tensor) -> Tensor:
    if len(rows) > rows.shape[1]:
        rows = torch.linalg.qr(rows, mode="r").R
    _, strength, directions = torch.linalg.svd(rows, full_matrices=False)
    directions = directions[strength > 1e-6 * strength[0]]
    return (vector - (directions @ vector) @ directions).norm()
