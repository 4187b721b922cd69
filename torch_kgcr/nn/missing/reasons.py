"""The reasons for many predicted links at once."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_kgcr.graph.sparse import first_occurrences
from torch_kgcr.nn.fusion.scorer import BoundFusion
from torch_kgcr.nn.predictors.reasons import Reason
from torch_kgcr.nn.predictors.rules.grounding import branches

_PEERS = 256


class Likeness(NamedTuple):
    """An ``entity`` of a predicted link, and the ``peer`` with the nearest vector that has that link in its place."""

    entity: int
    peer: int
    reason: Reason


def likenesses(scorer: BoundFusion, links: Tensor) -> list[Likeness | None]:
    """For each of ``[3, E]`` links, the most alike observed link that differs in one end, if the model has vectors."""
    found: list[Likeness | None] = [None] * links.shape[1]
    if (table := scorer.entity_table) is None:
        return found
    index, (head, rel, tail) = scorer.observed, links
    start, count = index.span(torch.cat([tail, head]), torch.cat([index.invert(rel), rel]))
    owner, position, _ = branches(start, count, torch.full_like(count, _PEERS), start)
    entity, peer, link = torch.cat([head, tail])[owner], index.tails[position], owner % len(head)
    pairs = zip(entity.split(4096), peer.split(4096), strict=True)
    cosine = torch.cat([F.cosine_similarity(table[ones], table[others]) for ones, others in pairs])
    order = cosine.argsort(descending=True, stable=True)
    order = order[first_occurrences(link[order])]
    stated = links[:, link[order]]
    stated[2 * (owner[order] >= len(head)), torch.arange(len(order), device=order.device)] = peer[order]
    columns = (column.tolist() for column in (link[order], entity[order], peer[order], cosine[order], stated.T))
    for i, one, other, weight, triple in zip(*columns, strict=True):
        found[i] = Likeness(one, other, Reason(weight, [tuple(triple)]))
    return found
