"""Links that say the same thing twice, so that one gives the other away."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torch_kgcr.graph.edges import pair_keys
from torch_kgcr.graph.sparse import expand, expand_in_pieces, find, span_of

TWIN_SHARE = 0.6  # Two relations are twins if each has this share of its links in common with the other,
PART_SHARE, PART_LINKS = 0.9, 20  # or if one has this share and this many, as father_of has with child_of.


def mirror_pairs(triples: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """Pairs each link with its mirrors.

    A mirror of ``(h, r, t)`` is ``(t, r, h)``, or ``(h, s, t)`` where ``s`` nearly duplicates ``r``, or ``(t, s, h)``
    where ``s`` nearly inverts it. Either relation may also be just a part of the other.

    Args:
        triples: ``[3, E]`` distinct links.
        num_nodes: The number of entities.
        num_relations: The number of relations.

    Returns:
        ``[2, M]`` positions in ``triples``, with each pair in both orders.
    """
    return _mirrors(triples, num_nodes, num_relations)[0]


def implied_mirrors(triples: Tensor, num_nodes: int, num_relations: int) -> Tensor:
    """``[3, M]``: the mirrors that links would have, wherever a fifth of their relation's links have such a one."""
    _, key, shared = _mirrors(triples, num_nodes, num_relations)
    key = key[5 * shared >= triples[1].bincount(minlength=num_relations)[key // 2 // num_relations]]
    link, twin = expand(*span_of(key // 2 // num_relations, triples[1]))
    (head, _, tail), rel = triples[:, link], key[twin] // 2 % num_relations
    return torch.stack([head, rel, tail]).where(key[twin] % 2 == 0, torch.stack([tail, rel, head]))


def _mirrors(triples: Tensor, num_nodes: int, num_relations: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs of mirrors, the sorted keys of their two relations and direction, and the pairs of each key."""
    head, rel, tail = triples
    ends, order = pair_keys(triples, num_nodes).sort()
    count = ends.unique_consecutive(return_counts=True)[1]
    start, count = (count.cumsum(0) - count)[count > 1], count[count > 1]
    group, member = expand(start, count)

    def neighbors() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """In pieces: every two links between the same entities, and a key of their relations and directions."""
        for own, position in expand_in_pieces(start[group], count[group]):
            one, other = order[member[own]], order[position]
            one, other = one[one != other], other[one != other]
            yield one, other, 2 * (rel[one] * num_relations + rel[other]) + (head[one] != head[other])

    counted = [torch.stack(key.unique(return_counts=True)) for _, _, key in neighbors()]
    key, times = torch.cat([head.new_empty(2, 0), *counted], dim=1)
    key, slot = key.unique(return_inverse=True)
    shared = torch.zeros_like(key).index_add_(0, slot, times)
    left, right, size = key // 2 // num_relations, key // 2 % num_relations, rel.bincount(minlength=num_relations)
    part = shared >= (PART_SHARE * size[left].minimum(size[right])).clamp(min=PART_LINKS)
    mirrored = (left == right) | part | (shared >= TWIN_SHARE * size[left].maximum(size[right]))
    twins = key[mirrored]
    found = [  # A link from an entity to itself has both directions.
        torch.stack([one, other])[:, find(twins, key)[1] | find(twins, key + (head[one] == tail[one]))[1]]
        for one, other, key in neighbors()
    ]
    return torch.cat([head.new_empty(2, 0), *found], dim=1), twins, shared[mirrored]


def spread_least(value: Tensor, pairs: Tensor) -> Tensor:
    """For each link, the least ``value`` among itself, its mirrors, their mirrors and so on."""
    while not torch.equal(value, lower := value.scatter_reduce(0, pairs[0], value[pairs[1]], "amin")):
        value = lower
    return value
