"""Intersections that have an answer with several missing links, drawn without the many walks that have none."""

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch
from torch_kgcr.graph.sparse import expand, repeats_in_row, run_starts
from torch_kgcr.query import Entity, Intersection, Projection, Query
from torch_kgcr.symbolic.grounding import Grounder


def is_star(shape: Query) -> bool:
    """Whether a shape is an intersection of single hops from anchors."""
    hops = (isinstance(branch, Projection) and isinstance(branch.source, Entity) for branch in shape.children)
    return isinstance(shape, Intersection) and all(hops)


class Witnesses:
    """Draws a star with the chance that a blind walk has of it, times its number of witnesses.

    A *witness* is an answer with ``count`` of its missing links. To keep a draw once in that number of times is to
    walk blindly until a query has a witness, which on FB15k-237 takes 9,000 walks for four links.

    A walk starts from an entity ``t``, and takes each branch with a chance ``w`` of its own. So for every ``t`` and
    answer ``a``, the branches that reach ``t``, and reach ``a`` by a missing link, are listed. A draw is ``count``
    branches of one list, with a chance in proportion to the product of their ``w``.
    """

    def __init__(self, grounder: Grounder, count: int) -> None:
        self.grounder, self.count = grounder, count
        pair, self.start, self.answer, self.branch = self._lists()
        full, rel_type = grounder.full, grounder.full.split_key(self.branch)[1]
        first, end = full.rows_of(self.start)
        chance = 1 / ((end - first) * full.span(self.start, full.invert(rel_type))[1]).cpu().double()
        self.first = (torch.arange(len(pair), device="cpu") * run_starts(pair.cpu())).cummax(0).values
        # Level i sums, up to each branch, the chances of the sets of i + 1 branches of one list.
        self.levels: list[Tensor] = []
        earlier = torch.ones_like(chance)
        for _ in range(count):
            self.levels.append(total := torch.cat([chance.new_zeros(1), (chance * earlier).cumsum(0)]))
            earlier = total[:-1] - total[self.first]

    @staticmethod
    def cost(grounder: Grounder) -> int:
        """At most how many entries the lists are picked from."""
        missing = grounder.missing
        return int((grounder.full.span(*missing.split_key(missing.keys))[1] * missing.offsets.diff()).sum())

    def _lists(self) -> Tensor:
        """``[4, M]``, by list: its number, its start and answer, and the key of a branch's row."""
        full, missing, size = self.grounder.full, self.grounder.missing, self.grounder.full.num_nodes
        answer, rel, anchor = missing.triples()
        degree = answer.bincount(minlength=size)
        rel_type, enough = missing.invert(rel), degree[answer] >= self.count
        first, length = full.span(anchor, rel_type)
        length, parts = length * enough, [answer.new_empty(4, 0)]
        work = torch.zeros_like(degree).index_add_(0, answer, length)
        _, links = ((work.cumsum(0) // 2**20)[answer]).unique_consecutive(return_counts=True)
        for part in torch.arange(len(answer), device=answer.device).split(links.tolist()):
            own, link = expand(first[part], length[part])
            start = full.tails[link]
            own, start = part[own[degree[start] > 0]], start[degree[start] > 0]
            pair, order = (answer[own] * size + start).sort(stable=True)
            _, members = pair.unique_consecutive(return_counts=True)
            long = (members >= self.count).repeat_interleave(members)
            own, start = own[order[long]], start[order[long]]
            parts.append(torch.stack([pair[long], start, answer[own], full.key(anchor[own], rel_type[own])]))
        return torch.cat(parts, dim=1)

    def draw(self, shape: Query, size: int, generator: torch.Generator) -> QueryBatch:
        """The well-formed queries of ``size`` draws."""
        full, size = self.grounder.full, size if len(self.branch) else 0
        low = torch.zeros(size, dtype=torch.long, device="cpu")
        high, branches = low + len(self.branch), []
        for total in reversed(self.levels):  # The last branch chooses the list, and each other stands before it.
            share = torch.rand(size, generator=generator, dtype=total.dtype, device="cpu")
            chosen = torch.searchsorted(total, total[low].lerp(total[high], share), right=True) - 1
            high = chosen.minimum(high - 1).maximum(low)
            low = self.first[high]
            branches.append(self.branch[high.to(full.device)])
        start, answer = (column[high.to(full.device)] for column in (self.start, self.answer))
        alive = torch.ones_like(start, dtype=torch.bool)
        for _ in shape.children[self.count :]:
            rel, anchor, _ = full.sample(start, generator)
            alive &= full.contains(answer, rel, anchor)
            branches.append(full.key(anchor, full.invert(rel)))
        keys = torch.stack(branches, dim=1)
        return QueryBatch.directed(
            shape, *full.split_key(keys[alive & ~repeats_in_row(keys).any(1)]), full.num_relations
        )
