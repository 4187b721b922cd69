"""The ranks of answer tuples, from a ranking of all entities for each variable (Yin et al. 2023)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from torch_kgcr.evaluation.ranks import filtered_ranks
from torch_kgcr.graph.sparse import columns_in, distinct_columns, first_of_each, places


def tuple_ranks(scores: Tensor, targets: Tensor, true: Tensor, easy: Tensor) -> Tensor:
    """Ranks some tuples.

    Args:
        scores: ``[B, k, N]``. It is overwritten.
        targets: ``[1 + k, M]``: the rows and the tuples to rank.
        true: Likewise, all distinct answers, the targets among them.
        easy: The easy answers.

    Returns:
        ``[M, 2 + 2k]`` on the CPU: the joint rank, twice, since a tuple has no matched one; the filtered rank of each
        part; and whether each part is in no easy answer.
    """
    joint, parts, new = _joint_ranks(scores, targets, true).cpu(), [], []
    for i in range(scores.shape[1]):
        own, values = targets[[0, 1 + i]], distinct_columns(true[[0, 1 + i]])
        parts.append(filtered_ranks(scores[:, i], (own[0], own[1]), (values[0], values[1])))
        new.append(~columns_in(own, easy[[0, 1 + i]]).cpu())
    return torch.stack([joint, joint, *parts, *new], dim=1)


def _joint_ranks(scores: Tensor, targets: Tensor, true: Tensor) -> Tensor:
    """Tuples go by the sum of their parts' places, as in Cantor's pairing. Tied entities have a fixed random order."""
    shuffled = torch.randperm(scores.shape[2], generator=torch.Generator().manual_seed(0), device="cpu").to(true.device)
    position, total = (torch.zeros_like(true[0], dtype=torch.float64) for _ in range(2))
    for i in range(scores.shape[1]):
        order = shuffled[scores[:, i, shuffled].argsort(dim=1, descending=True, stable=True)]
        place = torch.empty_like(order).scatter_(
            1, order, torch.arange(order.shape[1], device=order.device).expand_as(order)
        )
        total = total + place[true[0], true[1 + i]].double()
        position += math.prod(total + j for j in range(i + 1)) / math.factorial(i + 1)
    order = position.argsort()
    order = order[true[0, order].argsort(stable=True)]
    position[order] -= places(true[0, order])
    slot = first_of_each(torch.cat([true, targets], dim=1).unbind())[1]
    return 1 + torch.empty_like(position).scatter_(0, slot[: true.shape[1]], position)[slot[true.shape[1] :]]


def tuple_metrics(query: Tensor, tuples: Tensor, joint: Tensor, parts: Tensor, new: Tensor) -> list[dict[str, Any]]:
    """The three kinds of metrics of one type, over all its queries and by how many variables have a hard value.

    Args:
        query: ``[M]``: the query of each pair.
        tuples: ``[M, k]`` answers.
        joint: ``[M]`` joint ranks.
        parts: ``[M, k]`` filtered ranks.
        new: ``[M, k]``: whether a part is in no easy answer.
    """
    query = query.unique(return_inverse=True)[1]

    def means(reciprocal: Tensor, worst: Tensor, group: Tensor, size: int | None = None) -> Tensor:
        values = torch.stack([reciprocal, worst <= 1, worst <= 3, worst <= 10], dim=1)
        return scatter(values, group, dim_size=size, reduce="mean")

    found = {
        "multiply": means((-parts.log().mean(1)).exp(), parts.amax(1), query),
        "joint": means(1 / joint, joint, query),
    }
    row, variable = new.nonzero().T
    first = first_of_each([query[row], variable, tuples[row, variable]])[0]  # A value counts once.
    row, variable, (size, width) = row[first], variable[first], (len(found["joint"]), parts.shape[1])
    each = means(1 / parts[row, variable], parts[row, variable], query[row] * width + variable, size * width)
    count = (each[:, 0] > 0).view(size, width).sum(1)
    found = {"marginal": each.view(size, width, 4).sum(1) / count[:, None]} | found
    rows = []
    for label, own in [*((str(n), count == n) for n in count.unique().tolist()), ("all", count >= 0)]:
        rows.append({"hard_variables": label, "queries": int(own.sum())})
        for kind, values in found.items():
            for name, value in zip(
                ("mrr", "hits@1", "hits@3", "hits@10"), values[own].nanmean(0).tolist(), strict=True
            ):
                rows[-1][f"{kind}_{name}"] = None if math.isnan(value) else value
    return rows
