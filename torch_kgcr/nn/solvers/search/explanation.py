"""Tracing a solver's answers back to their links."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from torch_kgcr.graph.sparse import find
from torch_kgcr.nn.solvers.protocol import Link
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.nn.solvers.search.fuzzy import FuzzyAlgebra, admitted
from torch_kgcr.nn.solvers.search.repeats import Formula
from torch_kgcr.query import Negation, Projection, Query, Union, walk


class Account(NamedTuple):
    """How far the best grounding of an answer accounts for its score.

    Attributes:
        links: Its links, from the anchors on.
        unnegated: The truth of "no negated branch holds", which is 1 where there is none.
        worth: The score that those two come to.
        more: How many other groundings add to that.
    """

    links: list[Link]
    unnegated: float
    worth: float
    more: int

    def counted_once(self, score: float) -> tuple[float, "Account"]:
        """Returns an answer's ``score`` and this account, with each predicted link counted only once."""
        return score, self

    def with_repeats(self, formula: Formula) -> "Account":
        """Returns this account, which knows its true worth if its ``formula`` uses a predicted link twice."""
        if (once := formula.chance_with_repeats()) is None:
            return self
        account = _AccountWithRepeats(*self)
        account.once = once
        return account


class _AccountWithRepeats(Account):
    """The search has counted a link twice in ``worth``. ``once`` is the worth with that link counted once."""

    once: float

    def counted_once(self, score: float) -> tuple[float, Account]:
        no_other_holds = min(1.0, (1 - score) / max(1 - self.worth, 1e-12))
        return 1 - no_other_holds * (1 - self.once), Account(self.links, self.unnegated, self.once, self.more)


class RankedAnswer(NamedTuple):
    """One answer of :meth:`~torch_kgcr.nn.BeamSearch.best`.

    Attributes:
        entities: The value of each answer variable.
        score: Its score.
        account: Its reasons.
    """

    entities: tuple[int, ...]
    score: float
    account: Account


def accounts(algebra: FuzzyAlgebra, answers: Tensor, sums: bool) -> list[Account]:
    """The account of each answer of the algebra's one query. ``sums`` says whether other groundings count."""
    solver, index = algebra.solver, algebra.solver.observed
    groundings: list[list[Link]] = [[] for _ in answers]
    unnegated = torch.ones_like(answers, dtype=torch.float32)

    def trace(node: Query, targets: Tensor, negated: bool) -> tuple[Tensor, Tensor, list[Formula]]:
        """Lists the links under a node. Returns their worth, how many groundings they are, and how they combine."""
        worth = shown = torch.ones_like(unnegated)
        if isinstance(node, Negation):
            trace(node.branch, targets, not negated)
            worth = solver.negate(algebra.dense(walk(node.branch, algebra)))[0, targets]
            unnegated.copy_(unnegated if negated else algebra.t_norm(unnegated, worth))
        elif isinstance(node, Projection):
            return traced_hop(node, targets, negated)
        elif node.children:
            worths, counts, parts = zip(*(trace(child, targets, negated) for child in node.children), strict=True)
            join, add = (algebra.unite, torch.add) if isinstance(node, Union) else (algebra.intersect, torch.mul)
            formulas = [Formula(own, isinstance(node, Union)) for own in zip(*parts, strict=True)]
            return algebra.dense(reduce(join, worths)), reduce(add, counts), formulas
        return worth, shown, [Formula([value]) for value in worth.tolist()]

    def traced_hop(node: Projection, targets: Tensor, negated: bool) -> tuple[Tensor, Tensor, list[Formula]]:
        source, values, beam = _source(algebra, node)
        if len(beam.entity) == 0:  # Nothing leads here: the score is 0 and there is no grounding.
            return torch.zeros_like(unnegated), torch.zeros_like(unnegated), [Formula([0.0])] * len(answers)
        hop = algebra.hop(int(node.relation))
        rel, observed_truth = hop.rel_type[0], values.new_tensor(solver.observed_truth(hop))
        solver.at_anchors = isinstance(source, Beam)
        truth = solver.link_truth(beam.entity, rel.expand_as(beam.entity), targets, hop.negated)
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

        worth, shown, before = trace(node.source, origin, negated)
        if solver.domains is not None:  # A branch of a union may be ruled out.
            score = score * solver.domains.allow(origin, rel.expand_as(origin)).gather(1, targets[:, None])[:, 0]
        known = index.contains(origin, rel, targets)
        heads, tails = (targets, origin) if rel >= solver.num_relations else (origin, targets)
        for links, h, t, s, k in zip(groundings, *(x.tolist() for x in (heads, tails, score, known)), strict=True):
            links.append(Link(h, int(rel) % solver.num_relations, t, s, k, negated))
        worth = worth * score if sums else algebra.t_norm(worth, score)
        formulas = [Formula([formula, links[-1]]) for formula, links in zip(before, groundings, strict=True)]
        return worth, shown * (worth > 0), formulas

    worth, shown, formulas = trace(algebra.batch.shape, answers, False)
    more = (_count(algebra, algebra.batch.shape)[answers] - shown).clamp(0, 2**53) if sums else 0 * shown
    found = list(map(Account, groundings, unnegated.tolist(), worth.tolist(), more.long().tolist()))
    return list(map(Account.with_repeats, found, formulas)) if sums and solver.t_norm == "product" else found


def _source(algebra: FuzzyAlgebra, node: Projection) -> tuple[Tensor | Beam, Tensor, Beam]:
    """What a hop starts from: as the walk gives it, as ``[1, N]`` values, and as the beam whose rows are scored."""
    source = admitted(algebra.solver, walk(node.source, algebra), algebra.hop(int(node.relation)))
    values = algebra.dense(source)
    return source, values, source if isinstance(source, Beam) else algebra.solver.select(values)


def _count(algebra: FuzzyAlgebra, node: Query) -> Tensor:
    """``[N]``: the groundings of a node that add to each entity's score, where all observed links are followed."""
    solver, index = algebra.solver, algebra.solver.observed
    if not isinstance(node, Projection):
        counts = [_count(algebra, child) for child in node.children if not isinstance(child, Negation)]
        add = torch.add if isinstance(node, Union) else torch.mul
        return reduce(add, counts) if counts else algebra.dense(walk(node, algebra))[0].double()
    before, (source, values, beam) = _count(algebra, node.source), _source(algebra, node)
    hop = algebra.hop(int(node.relation))
    rel, every = hop.rel_type[0], torch.arange(index.num_nodes, device=index.device)
    heads = values[0].nonzero()[:, 0]
    row, tail = index.lookup(heads, rel.expand_as(heads))
    count = torch.zeros_like(before).index_add_(0, tail, before[heads[row]])
    solver.at_anchors = isinstance(source, Beam)
    for part in beam.entity.split(64) if len(beam.entity) else ():
        count += before[part] @ (solver.link_truth(part, rel.expand_as(part), every, hop.negated) > 0).double()
    return count * (algebra.dense(walk(node, algebra))[0] > 0)
