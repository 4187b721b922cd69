"""Tracing a solver's answers back to their links."""

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import find
from torch_kgcr.nn.solvers.protocol import Link
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.fuzzy import FuzzyAlgebra
from torch_kgcr.query import Negation, Projection, Query, walk


def best_groundings(algebra: FuzzyAlgebra, answers: Tensor) -> list[list[Link]]:
    """The links behind each answer of the algebra's one query."""
    solver, index = algebra.solver, algebra.solver.observed
    groundings: list[list[Link]] = [[] for _ in answers]

    def trace(node: Query, targets: Tensor, negated: bool) -> None:
        if not isinstance(node, Projection):
            for child in node.children:
                trace(child, targets, negated != isinstance(node, Negation))
            return
        source = walk(node.source, algebra)
        values = algebra.dense(source)
        beam = source if isinstance(source, Beam) else solver.select(values)
        if len(beam.entity) == 0:  # Nothing leads here: the score is 0 and there is no grounding.
            return
        hop = algebra.hop(int(node.relation))
        rel, observed_truth = hop.rel_type[0], values.new_tensor(solver.observed_truth(hop))
        solver.at_anchors = isinstance(source, Beam)
        truth = solver.link_truth(beam.entity, rel.expand_as(beam.entity), targets)
        best, row = algebra.t_norm(beam.value[:, None], truth).max(0)
        origin, score = beam.entity[row], truth.gather(0, row[None])[0]

        # An observed link may come from outside the beam.
        target, head = index.lookup(targets, index.invert(rel).expand_as(targets))
        through = algebra.t_norm(solver.followed(values, beam)[0, head], observed_truth)
        order = through.argsort(descending=True, stable=True)
        order = order[target[order].argsort(stable=True)]
        first, found = find(target[order], torch.arange(len(targets), device=targets.device))
        rows, link = found.nonzero()[:, 0], order[first[found]]
        wins = (through[link] >= best[rows]) & (through[link] > 0)
        origin[rows[wins]], score[rows[wins]] = head[link[wins]], observed_truth

        trace(node.source, origin, negated)
        known = index.contains(origin, rel, targets)
        heads, tails = (targets, origin) if rel >= solver.num_relations else (origin, targets)
        for links, h, t, s, k in zip(groundings, *(x.tolist() for x in (heads, tails, score, known)), strict=True):
            links.append(Link(h, int(rel) % solver.num_relations, t, s, k, negated))

    trace(algebra.batch.shape, answers, False)
    return groundings
