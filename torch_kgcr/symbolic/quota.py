"""Choosing a stratum's pairs so that no query, anchor or relation dominates it."""

import math

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.sparse import repeats_in_row, running_sum

CLASSIC_HARD_ANSWERS = 100
PAIRS_PER_QUERY = 10
LARGEST_SHARE = 0.2


def at_random(group: Tensor, wanted: Tensor, generator: torch.Generator) -> Tensor:
    """The sorted positions of ``wanted[g]`` random members of each group ``g``."""
    order = torch.randperm(len(group), generator=generator, device="cpu").to(group.device)
    return order[running_sum(group[order], torch.ones_like(order)) <= wanted[group[order]]].sort().values


class Quota:
    """Decides how many pairs each offered query gives.

    Args:
        target: The pairs wanted.
        num_nodes: The number of entities.
        num_relations: The number of relations.
        device: Where the queries live.

    Attributes:
        taken: For each query offered so far, its number of pairs.
    """

    def __init__(self, target: int, num_nodes: int, num_relations: int, device: torch.device) -> None:
        self.target, self.num_nodes = target, num_nodes
        self.cap = max(1, math.ceil(LARGEST_SHARE * target) - 1)
        # Pairs so far with each anchor, then each relation. The last slot takes a query's repeats and never fills.
        self.used = torch.zeros(num_nodes + num_relations + 1, dtype=torch.long, device=device)
        self.used[-1] = -(2**60)
        self.parts: list[Tensor] = []
        self.available = self.taken = self.used[:0]

    @property
    def total(self) -> int:
        """The pairs taken."""
        return int(self.taken.sum())

    def offer(self, batch: QueryBatch, available: Tensor) -> None:
        """Takes what the limits allow of queries that have ``available`` pairs each."""
        parts = torch.cat([batch.anchors, batch.relations + self.num_nodes], dim=1)
        self.parts.append(parts.masked_fill(repeats_in_row(parts), len(self.used) - 1))
        self.available = torch.cat([self.available, available])
        self.taken = torch.cat([self.taken, torch.zeros_like(available)])
        self._take(PAIRS_PER_QUERY, self.cap)

    def relax(self) -> None:
        """Loosens the limit on shares and then that on queries, as far as the target needs."""
        per_query, cap = PAIRS_PER_QUERY, self.cap
        while self.total < min(self.target, int(self.available.sum())):
            if cap < self.target:
                cap = math.ceil(1.25 * cap)
            else:
                per_query *= 2
            self._take(per_query, cap)

    def _take(self, per_query: int, cap: int) -> None:
        parts = torch.cat(self.parts)
        while (lacking := self.target - self.total) > 0:
            room = cap - self.used[parts]
            wanted = torch.minimum(self.available.clamp(max=per_query) - self.taken, room.amin(1))
            rows = (wanted > 0).nonzero()[:, 0]
            if len(rows) == 0:
                return
            # A query fits if it would with all before it taken. The first always does, and the rest get another turn.
            wanted = wanted[rows, None].expand(-1, parts.shape[1])
            fits = (running_sum(parts[rows].flatten(), wanted.flatten()).view_as(wanted) <= room[rows]).all(1)
            rows, wanted = rows[fits], wanted[fits, 0]
            wanted = (wanted - (wanted.cumsum(0) - lacking).clamp(min=0)).clamp(min=0)
            self.taken[rows] += wanted
            self.used.index_add_(0, parts[rows].flatten(), wanted.repeat_interleave(parts.shape[1]))
