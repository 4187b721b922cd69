"""Counting rules with constants."""

import torch
from torch import Tensor

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import best_first, expand, find, pieces, places, running_sum, sorted_values
from torch_kgcr.memory import fitting
from torch_kgcr.nn.predictors.rules.grounding import branches
from torch_kgcr.training.rules.paths import UNSEEN

_LINKS = 256  # Of an entity with more links, this many are compared.
_RULES = 2_000_000  # In all.
_PREDICTIONS = 20_000  # Of the rules with one head.
_LEAST_CONFIDENCE = 0.01


def constant_rules(index: TripleIndex) -> tuple[Tensor, Tensor]:
    """The rules ``r(X, c) ← s(X, d)``, as the sorted ``[4, C]`` r, c, s and d, and their confidences.

    The entities X with ``r(X, c)`` are a row of the index, so a rule is two rows that share entities.
    """
    size, (head, _, tail) = index.offsets.diff(), (triples := index.triples())
    row = find(index.keys, index.key(tail, index.invert(triples[1])))[0]  # The row that holds each link's head.
    del triples
    shared = size[row] >= 2
    head, row = head[shared], row[shared]
    count = torch.bincount(head, minlength=index.num_nodes)
    start, rows = count.cumsum(0) - count, (size >= 2).nonzero()[:, 0]
    work = torch.zeros_like(size).index_add_(0, row, count[head].clamp(max=_LINKS))[rows]
    quota = _RULES * size[rows].double().sqrt() / size[rows].double().sqrt().sum()

    found = [(rows.new_empty(2, 0), torch.empty(0, device=index.device))]
    for part in pieces(work, fitting(256, index.device, on_cpu=2**19)):
        own, link = expand(index.offsets[rows[part]], size[rows[part]])
        member = index.tails[link]
        which, position, _ = branches(start[member], count[member], torch.full_like(member, _LINKS), rows[part][own])
        keys, true = sorted_values(own.take(which) * len(size) + row.take(position)).unique_consecutive(
            return_counts=True
        )
        keys, true = (values[true >= 2] for values in (keys, true))
        own, body = keys // len(size), keys % len(size)
        confidence = true / (UNSEEN + size[body])
        kept = ((confidence >= _LEAST_CONFIDENCE) & (body != rows[part][own])).nonzero()[:, 0]
        kept = kept[best_first(own[kept], confidence[kept])]
        cheap = running_sum(own[kept], size[body[kept]]) <= _PREDICTIONS
        kept = kept[cheap & (places(own[kept]) < quota[part][own[kept]])]
        found.append((torch.stack([rows[part][own[kept]], body[kept]]), confidence[kept]))
    pairs, confidences = zip(*found, strict=True)
    constant, inverse = index.split_key(index.keys[torch.cat(pairs, dim=1)])
    rel = index.invert(inverse)
    order = (rel[0] * index.num_nodes + constant[0]).argsort(stable=True)
    return torch.stack([rel[0], constant[0], rel[1], constant[1]]).int()[:, order], torch.cat(confidences)[order]
