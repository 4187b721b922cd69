"""The two definitions of a fact's neighbours."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from torch_kgcr.graph import TripleIndex
from torch_kgcr.graph.sparse import random_below, repeats_in_row, span_of
from torch_kgcr.graph.syncs import sizes_are_free


class Neighborhood(NamedTuple):
    """Facts and their neighbours.

    Attributes:
        parts: Heads, relations and tails. Each is ``[B, 1 + K]`` with the fact's own in column 0, or ``[B, 1]`` if
            all neighbours share it.
        mask: ``[B, K]``, which neighbours exist. They come first.
    """

    parts: list[Tensor]
    mask: Tensor


class SharedNeighbors(Module):
    """The other training facts that agree with a fact on some parts. The published figures used these.

    Args:
        index: The training links.
        shared: The parts, out of ``"hrt"``.
        skip_from: A fact with this many neighbours or more gets none.
    """

    keys: Tensor
    facts: Tensor

    def __init__(self, index: TripleIndex, shared: str, skip_from: int | None) -> None:
        super().__init__()
        self.index, self.skip_from = index, skip_from
        self.shared = ["hrt".index(part) for part in shared]
        self.base = max(index.num_nodes, 2 * index.num_relations)
        facts = index.triples()
        keys, order = self._key(facts).sort(stable=True)
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("facts", facts[:, order].int(), persistent=False)

    def _key(self, facts: Any) -> Any:
        return facts[self.shared[0]] * self.base + facts[self.shared[-1]]

    def forward(self, facts: Tensor, size: int) -> Neighborhood:
        draws, turns = (torch.randint(2**62, (facts.shape[1], width), device=facts.device) for width in (size + 1, 1))
        if sizes_are_free(facts):
            from torch_kgcr.nn.regularizers import kernels  # numba takes a second to load.

            keys, known, own, *random = (tensor.numpy() for tensor in (self.keys, self.facts, facts, draws, turns))
            most = self.skip_from or len(keys)
            found, exists = kernels.shared_neighbors(keys, known, own, self._key(own), *random, most)
            parts = [torch.from_numpy(part[:, :1] if i in self.shared else part) for i, part in enumerate(found)]
            return Neighborhood(parts, torch.from_numpy(exists))
        start, count = span_of(self.keys, key := self._key(facts)[:, None])

        # One from each of size + 1 equal stretches of the group, from a random point on: a draw without repeats
        # whose cost does not grow with the group. The spare one stands in if the fact itself comes up.
        slot = torch.arange(size + 1, device=key.device)
        stretches = count.clamp(1, size + 1)
        low, high = slot * count // stretches, (slot + 1) * count // stretches
        chosen = (low + draws % (high - low).clamp(min=1) + turns % count.clamp(min=1)) % count.clamp(min=1)
        drawn = self.facts[:, (start + chosen).clamp_(max=len(self.keys) - 1)].long()
        mask = (slot < count) & (drawn != facts[:, :, None]).any(0)
        if self.skip_from is not None:
            mask &= count <= self.skip_from
        return _first(facts, [None if part in self.shared else drawn[part] for part in range(3)], mask, size)


class ConnectedNeighbors(Module):
    """The paper's neighbours: the fact with its head swapped for one in ``connected(h) ∩ KG(r)``.

    Through a hub that is nearly everyone, so they are met by random walks of two steps and never listed.

    Args:
        index: The training links.
    """

    def __init__(self, index: TripleIndex) -> None:
        super().__init__()
        self.index = index

    def forward(self, facts: Tensor, size: int) -> Neighborhood:
        head, rel = facts[0, :, None], facts[1, :, None]
        other, mask = head.expand(-1, 4 * size), torch.ones_like(head, dtype=torch.bool)
        for _ in range(2):
            start, count = self.index.links_of(other)
            other = self.index.tails[(start + random_below(count)).clamp_(max=len(self.index.tails) - 1)]
            mask = mask & (count > 0)
        mask = mask & ~repeats_in_row(other) & (other != head) & (self.index.span(other, rel)[1] > 0)
        return _first(facts, [other, None, None], mask, size)


def _first(facts: Tensor, drawn: list[Tensor | None], mask: Tensor, size: int) -> Neighborhood:
    """The first ``size`` neighbours that ``mask`` admits. A part that is ``None`` is the fact's own."""
    order = (~mask).argsort(dim=1, stable=True)[:, :size]
    parts = [
        own[:, None] if part is None else torch.cat([own[:, None], part.gather(1, order)], dim=1)
        for own, part in zip(facts, drawn, strict=True)
    ]
    return Neighborhood(parts, mask.gather(1, order))
