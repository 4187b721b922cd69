"""Candidate queries, drawn by walking backwards from an answer."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.sparse import offsets, random_below
from torch_kgcr.graph.syncs import tally, upload
from torch_kgcr.query import Entity, Intersection, Negation, Projection, Query, QueryGraph, split_shape
from torch_kgcr.query.shapes import last_hops
from torch_kgcr.symbolic.closing import Pool, draw_graphs
from torch_kgcr.symbolic.exact import batch_answers
from torch_kgcr.symbolic.fingerprint import fingerprint
from torch_kgcr.symbolic.join import Join


class Grounder:
    """Grounds shapes in a graph.

    Attributes:
        full: The index of the observed and the missing links, as the walks read it.
        audited: The same index on the graph's device, where queries are answered.
    """

    def __init__(self, observed: Data, missing: Data) -> None:
        self.full = self.audited = TripleIndex(observed, missing)
        self.observed, self.missing = TripleIndex(observed), TripleIndex(missing)
        self.linked, self.incomplete = (
            index.split_key(index.keys)[0].unique_consecutive() for index in (self.full, self.missing)
        )

    def walk_on_host(self) -> None:
        """Moves the walks to the CPU. A step's draws depend on the last step's result, so a GPU would wait for each."""
        if self.full.device.type != "cpu":
            self.full, self.observed, self.missing = (
                deepcopy(index).cpu() for index in (self.full, self.observed, self.missing)
            )
            self.linked, self.incomplete = self.linked.cpu(), self.incomplete.cpu()

    def draw(
        self, shape: Query, patterns: list[frozenset[int]] | None, size: int, generator: torch.Generator
    ) -> QueryBatch:
        """The well-formed queries that ``size`` walks arrive at.

        Args:
            shape: The shape.
            patterns: Each walk takes one: the hops that use missing links. With ``None``, any link will do.
            size: The number of walks.
            generator: A CPU generator.
        """
        device = self.full.device
        pick, hops = partial(_pick, size=size, generator=generator), len(split_shape(shape).hops)
        target, missing = pick(self.linked), None
        if patterns is not None:
            missing = pick(
                torch.tensor([[hop in pattern for hop in range(hops)] for pattern in patterns], device=device)
            )
            target = pick(self.incomplete).where(missing[:, last_hops(shape)].any(1), target)
        if isinstance(shape, QueryGraph):
            return draw_graphs(self._pools, shape, missing, size, generator)
        walks = _Walks(self, shape, size, generator, removes_other=True)
        walks.ground(shape, target, missing)
        return walks.batch(shape)

    @cached_property
    def _pools(self) -> tuple[Pool, Pool, Pool]:
        return Pool(self.full), Pool(self.observed), Pool(self.missing)

    def draw_blind(self, shape: Query, size: int, generator: torch.Generator, from_any: bool) -> QueryBatch:
        """As :meth:`draw`, along any links, with negated branches that end in the same entity as the others.

        The walks start from entities that have a missing link or, with ``from_any``, from any that have a link.
        """
        walks = _Walks(self, shape, size, generator, removes_other=False)
        walks.ground(shape, _pick(self.linked if from_any else self.incomplete, size, generator), None)
        return walks.batch(shape)


def _pick(values: Tensor, size: int, generator: torch.Generator) -> Tensor:
    return values[upload(torch.randint(len(values), (size,), generator=generator, device="cpu"), values.device)]


def _count(shape: Query, kind: type[Query]) -> int:
    return sum(isinstance(node, kind) for node in shape.nodes())


class _Walks:
    """Walks under way. One that meets a dead end or breaks a rule is no longer ``alive``."""

    def __init__(
        self, grounder: Grounder, shape: Query, size: int, generator: torch.Generator, removes_other: bool
    ) -> None:
        self.grounder, self.generator, self.removes_other = grounder, generator, removes_other
        self.alive = torch.arange(size, device=grounder.full.device)
        self.anchors, self.rel_type = (self.alive.new_zeros(size, _count(shape, kind)) for kind in (Entity, Projection))

    def batch(self, shape: Query) -> QueryBatch:
        rows = self.alive
        return QueryBatch.directed(shape, self.anchors[rows], self.rel_type[rows], self.grounder.full.num_relations)

    def ground(self, node: Query, target: Tensor, missing: Tensor | None) -> None:
        """Fills the columns under ``node`` so that ``target`` is among its answers."""
        if isinstance(node, Entity):
            self.anchors[:, int(node.name)] = target
        elif isinstance(node, Projection):
            column = int(node.relation)
            self.ground(node.source, self._step_back(target, column, missing), missing)
            back = self.grounder.full.invert(self.rel_type[self.alive, column, None])
            self.alive = self.alive[(self.rel_type[self.alive][:, last_hops(node.source)] != back).all(1)]
        elif node.children:
            positive = [branch for branch in node.children if not isinstance(branch, Negation)]
            for branch in positive:
                self.ground(branch, target, missing)
            for branch in node.children:
                if isinstance(branch, Negation):
                    removed = self._other_answer(Intersection.of(positive), target) if self.removes_other else target
                    self.ground(branch.branch, removed, None)
            prints = [fingerprint(self.batch(b.branch if isinstance(b, Negation) else b)) for b in node.children]
            self.alive = self.alive[torch.stack([one != other for one, other in combinations(prints, 2)]).all(0)]

    def _step_back(self, target: Tensor, column: int, missing: Tensor | None) -> Tensor:
        grounder, source, alive = self.grounder, torch.zeros_like(target), []
        pools = [(grounder.full, self.alive)]
        if missing is not None:
            wanted = missing[self.alive, column]
            pools = [(grounder.missing, self.alive[wanted]), (grounder.observed, self.alive[~wanted])]
        for index, rows in pools:
            rel_type, source[rows], found = index.sample(target[rows], self.generator)
            self.rel_type[rows, column] = index.invert(rel_type)
            alive.append(rows[found])
        self.alive = torch.cat(alive).sort().values
        return source

    def _other_answer(self, positive: Query, target: Tensor) -> Tensor:
        """Another answer of the positive branches, for a negated branch to remove."""
        index = self.grounder.audited
        query, entity = batch_answers(index, self.batch(positive).to(index.device)).to(target.device)
        entity, query = (column[entity != target[self.alive][query]] for column in (entity, query))
        count = torch.bincount(query, minlength=len(self.alive))
        chosen = (offsets(count)[:-1] + random_below(count, self.generator))[count > 0]
        self.alive = self.alive[count > 0]
        return torch.zeros_like(target).index_copy_(0, self.alive, entity[chosen])


def negations_remove_answers(index: TripleIndex, batch: QueryBatch) -> Tensor:
    """Whether each query would have other answers without any one of its negated branches, on the batch's device."""

    def count(shape: Query) -> Tensor:
        if isinstance(shape, QueryGraph):  # Without a negation there may be far more answers, and one more is enough.
            return (
                Join(index, replace(batch, shape=shape), lenient=True).answers(most)[0].bincount(minlength=len(batch))
            )
        return tally(batch_answers(index, replace(batch.renumbered(), shape=shape))[0], len(batch))

    def without(node: Query, negation: Query) -> Query:
        match node:
            case Projection(source, column):
                return without(source, negation).follow(column)
            case Negation(branch):
                return ~without(branch, negation)
        kept = [without(branch, negation) for branch in node.children if branch is not negation]
        return type(node).of(kept) if kept else node  # type: ignore[attr-defined]

    shape, most = batch.shape, None
    others = [without(shape, node) for node in shape.nodes() if isinstance(node, Negation)]
    for i, case in enumerate(shape.cases if isinstance(shape, QueryGraph) else ()):
        fewer = (case._replace(negated=tuple(g for g in case.negated if g != group)) for group in case.negated)
        others += [QueryGraph.of(shape.select, (*shape.cases[:i], own, *shape.cases[i + 1 :])) for own in fewer]  # type: ignore[attr-defined]
    if not others or len(batch) == 0:
        return torch.ones_like(batch.position, dtype=torch.bool)
    device, batch = batch.position.device, batch.to(index.device)
    own = count(shape)
    most = int(own.max()) + 1 if isinstance(shape, QueryGraph) else None
    return (torch.stack(list(map(count, others))) != own).all(0).to(device)
