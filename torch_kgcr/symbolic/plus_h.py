"""The sampling of the +H benchmarks (Gregucci et al. 2025), in batches."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, QuerySet, TripleIndex
from torch_kgcr.graph.query_set import pairs_of
from torch_kgcr.graph.sparse import find, first_occurrences, random_below, repeats_in_row, running_sum
from torch_kgcr.memory import chunks
from torch_kgcr.query import Entity, Projection, Query, parse_shape, shape_name, walk
from torch_kgcr.query.shapes import positive_hops
from torch_kgcr.symbolic.easiest import classify
from torch_kgcr.symbolic.exact import SetAlgebra, has_negation
from torch_kgcr.symbolic.fingerprint import distinct_queries, fingerprint
from torch_kgcr.symbolic.frontier import in_pieces, to_pairs
from torch_kgcr.symbolic.grounding import Grounder
from torch_kgcr.symbolic.quota import CLASSIC_HARD_ANSWERS, LARGEST_SHARE, at_random
from torch_kgcr.symbolic.residual import Residual, patterns
from torch_kgcr.symbolic.witnesses import Witnesses, is_star

_WINDOW = 256
_WALKS = 2**17  # At once. A round is as many of these as it takes to find its candidates.
_PATIENCE = 4  # A search ends when this many rounds of the full size together add under 0.2% of what it is after.


def plus_h(grounder: Grounder, shape: Query, targets: Mapping[Residual, int], generator: torch.Generator) -> QuerySet:
    """One type's queries, with ``targets`` pairs in its strata. Of ``1p``, every query that has a hard answer."""
    if shape_name(shape) != "1p":
        return _Search(grounder, shape, targets, generator).run().to("cpu")
    return one_hop_queries(grounder.missing).to("cpu")


def one_hop_queries(index: TripleIndex, split: str = "test") -> QuerySet:
    """Every ``1p`` query that these links answer, in both directions, with all those answers."""
    head, rel = index.split_key(index.keys)
    batch = QueryBatch.directed(parse_shape("1p"), head[:, None], rel[:, None], index.num_relations)
    return QuerySet([batch], torch.stack(index.lookup(head, rel)), split=split)


class Admission:
    """Takes queries as a loop over them would, until each stratum has its pairs.

    Attributes:
        room: ``[S]``: the pairs that each stratum still lacks.
        wanted: The stratum in which a query must have an answer, until that one is full.
        capped: Whether the limit on the share of an anchor or a relation holds.
    """

    def __init__(self, room: Tensor, wanted: int | None, num_nodes: int, num_relations: int) -> None:
        self.room, self.wanted, self.target, self.capped = room, wanted, int(room.sum()), True
        # The pairs so far with each anchor and with each relation. The last slot takes a query's repeats.
        self.used = [room.new_zeros(size + 1) for size in (num_nodes, num_relations)]

    def offer(self, batch: QueryBatch, available: Tensor) -> Tensor:
        """``[B, S]``: how many of the ``available`` pairs of each query and stratum are taken."""
        windows = chunks(len(batch), _WINDOW)
        return torch.cat([available[:0], *(self._window(batch[rows], available[rows]) for rows in windows)])

    def _window(self, batch: QueryBatch, available: Tensor) -> Tensor:
        """A query's fate depends on those before it. Each pass settles at least one more, and a few settle all."""
        columns = zip((batch.anchors, batch.relations), self.used, strict=True)
        parts = [(ids.masked_fill(repeats_in_row(ids), len(used) - 1), used) for ids, used in columns if ids.numel()]
        taken = torch.zeros_like(available)
        while True:
            room = (self.room - (taken.cumsum(0) - taken)).clamp(min=0)
            wish = available.minimum(room)
            if self.wanted is not None:
                wish *= wish[:, self.wanted, None] > 0
            if self.capped:
                for ids, used in parts:
                    wish *= ~self._too_common(ids, used, taken.sum(1), wish.sum(1))[:, None]
            if torch.equal(wish, taken):
                break
            taken = wish
        self.room = self.room - taken.sum(0)
        for ids, used in parts:
            used.index_add_(0, ids.flatten(), taken.sum(1).repeat_interleave(ids.shape[1]))
        return taken

    def _too_common(self, ids: Tensor, used: Tensor, taken: Tensor, wish: Tensor) -> Tensor:
        """Whether each query holds the commonest of ``[B, K]`` ids so far, and would take it past its share."""
        real = ids < len(used) - 1
        after = (used[ids] + running_sum(ids.flatten(), taken.repeat_interleave(ids.shape[1])).view_as(ids)) * real
        own = ((after - taken[:, None]) * real).amax(1)
        commonest = torch.cat([used[:-1].amax(0, keepdim=True), after.amax(1)[:-1]]).cummax(0).values
        total = self.target - self.room.sum() + taken.cumsum(0) - taken
        return (
            (10 * total >= self.target) & (own == commonest) & (own + wish >= LARGEST_SHARE * (total + wish).double())
        )


class _AllMissing(SetAlgebra):
    """On an index of the missing links: the entities with a tree of those alone. Full inference needs one."""

    def unite(self, left: Tensor, right: Tensor) -> Tensor:
        return self.intersect(left, right)

    def subtract(self, kept: Tensor, negated: Tensor) -> Tensor:
        return kept


class _Search:
    """Rounds of walks, whose queries are labelled and offered in the order that they were drawn in."""

    def __init__(
        self, grounder: Grounder, shape: Query, targets: Mapping[Residual, int], generator: torch.Generator
    ) -> None:
        self.grounder, self.shape, self.strata, self.generator = grounder, shape, list(targets), generator
        self.index, self.seen = grounder.full, grounder.full.keys[:0]
        self.classic = len(positive_hops(shape)) == 1  # One stratum, which BetaE's own queries fill.
        self.shortcut: Witnesses | None = None
        full = max(patterns(shape))
        wanted = self.strata.index(full) if full in targets and not self.classic else None
        room = self.seen.new_tensor(list(targets.values()))
        self.admission = Admission(room, wanted, self.index.num_nodes, self.index.num_relations)

    def run(self) -> QuerySet:
        admission, found = self.admission, []
        if admission.wanted is not None:
            found += self._fill(slice(admission.wanted, admission.wanted + 1))
            admission.wanted = None  # Where the graph cannot fill that stratum, the others still are.
        queries = QuerySet.cat(found + self._fill(slice(None)))
        lacking = zip(self.strata, admission.room.tolist(), strict=True)
        queries.shortfall = {(shape_name(self.shape), stratum.name): count for stratum, count in lacking if count}
        return queries

    def _fill(self, strata: slice) -> list[QuerySet]:
        """Fills these strata within the limit on shares and then, if the graph has too few relations, without it."""
        found = []
        for capped in [False] if self.classic else [True, False]:
            self.admission.capped = capped
            found += self._rounds(strata)
        return found

    def _rounds(self, strata: slice) -> list[QuerySet]:
        """Goes on until these strata are full or the yield dries up."""
        admission, found = self.admission, []
        lacking = [int(admission.room[strata].sum())]
        most, size = max(2048, admission.target // len(self.strata) // 2), 64
        while admission.room[strata].any():
            found.append(self._admit(self._candidates(size, self._witnesses())))
            lacking += [int(admission.room[strata].sum())] * (size == most)
            if len(lacking) > _PATIENCE and lacking[-1 - _PATIENCE] - lacking[-1] < lacking[0] / 500:
                break
            size = min(most, 2 * size)
        return found

    def _witnesses(self) -> Witnesses | None:
        """The shortcut for a star, where only answers with three or more missing links are of use and it pays."""
        admission = self.admission
        useful = admission.room.nonzero()[:, 0].tolist() if admission.wanted is None else [admission.wanted]
        count = min(self.strata[i].links for i in useful)
        if count < 3 or not is_star(self.shape) or Witnesses.cost(self.grounder) > min(2**28, 2**15 * admission.target):
            return None
        if self.shortcut is None or self.shortcut.count != count:
            self.shortcut = Witnesses(self.grounder, count)
        return self.shortcut

    def _candidates(self, size: int, witnesses: Witnesses | None) -> QueryBatch:
        """``size`` new queries, or as many as a bounded number of walks finds."""
        grounder, parts, seen, walks, spent = self.grounder, [], self.seen, 2 * size, 0
        while len(seen) - len(self.seen) < size and spent < min(1024 * size, 64 * len(self.index.tails)):
            if witnesses is None:
                batch = grounder.draw_blind(self.shape, walks, self.generator, from_any=self.classic)
                batch = batch if self.admission.wanted is None else self._could_be_full(batch)
            else:
                batch = witnesses.draw(self.shape, walks, self.generator)
                batch = self._thinned(batch[~torch.isin(fingerprint(batch), seen)], witnesses.count)
            prints = fingerprint(batch)
            fresh = first_occurrences(torch.cat([seen, prints]))[len(seen) :]
            parts.append(batch[fresh])
            seen, spent, walks = torch.cat([seen, prints[fresh]]), spent + walks, min(_WALKS, 2 * walks)
        return QueryBatch.cat(parts)[:size].renumbered()

    def _thinned(self, batch: QueryBatch, count: int) -> QueryBatch:
        """Keeps a draw of :class:`Witnesses` once in as many times as its query has witnesses."""
        distinct, row = distinct_queries(batch)
        choices = batch.position.new_tensor([math.comb(links, count) for links in range(batch.anchors.shape[1] + 1)])

        def solve(piece: QueryBatch) -> Tensor:
            hard = classify(self.index, piece)[0]
            return torch.zeros_like(piece.position).index_add_(
                0, hard.keys // self.index.num_nodes, choices[hard.links]
            )

        number = torch.cat([part for _, part in in_pieces(distinct, solve)])[row]
        return batch[random_below(number, self.generator) == 0]

    def _could_be_full(self, batch: QueryBatch) -> QueryBatch:
        """Drops most queries without a full-inference answer, at a fraction of the cost of labelling them."""
        index, positive = self.grounder.missing, positive_hops(batch.shape)
        for node in batch.shape.nodes():
            if isinstance(node, Projection) and isinstance(node.source, Entity) and node.relation in positive:
                rel_type = batch.rel_type(index.num_relations)[:, int(node.relation)]
                batch = batch[index.span(batch.anchors[:, int(node.source.name)], rel_type)[1] > 0]

        def solve(piece: QueryBatch) -> Tensor:
            return piece.position[
                (walk(piece.shape, _AllMissing(index, piece)) // index.num_nodes).unique_consecutive()
            ]

        return batch[torch.cat([rows for _, rows in in_pieces(batch.renumbered(), solve)])]

    def _admit(self, batch: QueryBatch) -> QuerySet:
        """The queries that are taken, with their pairs."""
        query, answer, stratum = torch.cat([pairs for _, pairs in in_pieces(batch, self._labelled)], dim=1)
        cell = query * len(self.strata) + stratum
        available = torch.bincount(cell, minlength=len(batch) * len(self.strata)).view(-1, len(self.strata))
        rows = available.any(1).nonzero()[:, 0]
        taken = torch.zeros_like(available).index_copy_(0, rows, self.admission.offer(batch[rows], available[rows]))
        rows = taken.any(1).nonzero()[:, 0]
        self.seen = torch.cat([self.seen, fingerprint(batch[rows])])
        pairs = torch.stack([query, answer])[:, at_random(cell, taken.flatten(), self.generator)]
        return QuerySet([batch[rows].renumbered()], pairs_of(pairs, rows))

    def _labelled(self, batch: QueryBatch) -> Tensor:
        """``[3, M]``: the query, the answer and the stratum of each pair that may be taken."""
        size, admission = self.index.num_nodes, self.admission
        hard, easy = classify(self.index, batch)
        has_room = {stratum: i for i, stratum in enumerate(self.strata) if admission.room[i]}
        stratum = hard.label.new_tensor([has_room.get(residual, -1) for residual in hard.table])[hard.label]
        query, keep = hard.keys // size, stratum >= 0

        def count(queries: Tensor) -> Tensor:
            return torch.bincount(queries, minlength=len(batch))[query]

        if admission.wanted is not None:
            keep &= count(query[stratum == admission.wanted]) > 0
        if has_negation(batch):
            lost = easy[~find(walk(batch.shape, SetAlgebra(self.index, batch)), easy)[1]]
            keep &= count(lost // size) > 0
        if self.classic:
            keep &= count(query) <= CLASSIC_HARD_ANSWERS
        return torch.cat([to_pairs(batch, hard.keys[keep], size), stratum[None, keep]])
