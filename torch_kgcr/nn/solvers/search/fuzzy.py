"""Query nodes as fuzzy sets."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.query.shapes import positive_hops
from torch_kgcr.query.walk import Step, walk_in_step

T_NORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"product": torch.mul, "min": torch.minimum}
UNDER_ONE = 1 - 2**-24


class Hop(NamedTuple):
    """One hop of a batch: the ``[B]`` relations, which hop of which query type it is, and if a negation is over it."""

    rel_type: Tensor
    query_type: str
    column: int
    negated: bool


class Search(Protocol):
    """What the walk and the explanations ask of a :class:`~torch_kgcr.nn.BeamSearch`, which documents each part."""

    num_nodes: int
    num_relations: int
    t_norm: str
    observed: TripleIndex
    at_anchors: bool
    domains: Domains | None
    sums_groundings: bool

    @property
    def block_height(self) -> int: ...
    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor: ...
    def kind_of(self, hop: Hop) -> Hashable: ...
    def negate(self, values: Tensor) -> Tensor: ...
    def select(self, values: Tensor) -> Beam: ...
    def followed(self, values: Tensor, beam: Beam) -> Tensor: ...
    def observed_truth(self, hop: Hop) -> float: ...
    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor, negated: bool) -> Tensor: ...


class FuzzyAlgebra:
    """Nodes as ``[B, N]`` truth values. An anchor stays a beam, since most are only projected."""

    def __init__(self, solver: Search, batch: QueryBatch) -> None:
        self.solver, self.batch = solver, batch
        self.rel_type = batch.rel_type(solver.num_relations)
        self.t_norm = T_NORMS[solver.t_norm]
        self.positive = positive_hops(batch.shape)

    def hop(self, column: int) -> Hop:
        """The hop in a column."""
        return Hop(self.rel_type[:, column], self.batch.type, column, column not in self.positive)

    def dense(self, node: Tensor | Beam) -> Tensor:
        """Any node's value as ``[B, N]``."""
        if isinstance(node, Tensor):
            return node
        return node.value.new_zeros(len(self.batch), self.solver.num_nodes).index_put_(
            (node.query, node.entity), node.value
        )

    def anchor(self, column: int) -> Tensor | Beam:
        return Beam.of_anchors(self.batch.anchors[:, column])

    def everything(self) -> Tensor | Beam:
        return torch.ones(len(self.batch), self.solver.num_nodes, device=self.rel_type.device)

    def project(self, source: Tensor | Beam, column: int) -> Tensor | Beam:
        return after_hop(self.solver, source, self.hop(column))

    def intersect(self, left: Tensor | Beam, right: Tensor | Beam) -> Tensor | Beam:
        return self.t_norm(self.dense(left), self.dense(right))

    def unite(self, left: Tensor | Beam, right: Tensor | Beam) -> Tensor | Beam:
        return (torch.maximum if self.solver.t_norm == "min" else either)(self.dense(left), self.dense(right))

    def subtract(self, kept: Tensor | Beam, negated: Tensor | Beam) -> Tensor | Beam:
        return self.t_norm(self.dense(kept), self.solver.negate(self.dense(negated)))


def either(left: Tensor, right: Tensor) -> Tensor:
    """The noisy-or, such that rounding neither takes it under a branch nor makes an uncertain result certain."""
    high = torch.maximum(left, right)
    return torch.addcmul(high, torch.minimum(left, right), 1 - high).clamp(max=UNDER_ONE).maximum(high)


def admitted(solver: Search, source: Tensor | Beam, hop: Hop) -> Tensor | Beam:
    """A variable's values, less the entities whose types rule out a hop."""
    domains = solver.domains
    return source if domains is None or isinstance(source, Beam) else source * domains.heads(hop.rel_type)


def after_hop(solver: Search, source: Tensor | Beam, hop: Hop) -> Tensor:
    """``[B, N]``: the solver's values after a hop, as far as the entities' types allow them."""
    solver.at_anchors = isinstance(source, Beam)
    values, domains = solver.project(admitted(solver, source, hop), hop), solver.domains
    if domains is None:
        return values
    return values * (
        domains.allow(source.entity, hop.rel_type) if isinstance(source, Beam) else domains.tails(hop.rel_type)
    )


def link_rows(solver: Search, head: Tensor, rel: Tensor, negated: bool, at_anchors: bool) -> Tensor:
    """``[B, N]``: the truth of each link, observed or not, of some rows."""
    solver.at_anchors = at_anchors
    values = solver.project(Beam.of_anchors(head), Hop(rel, "", 0, negated))
    return values if solver.domains is None else values * solver.domains.allow(head, rel)


def values_in_step(solver: Search, batches: Sequence[QueryBatch]) -> list[Tensor]:
    """The ``[B, N]`` values of each batch. Hops of any types that are due together are one hop, and share rows."""
    algebras = [FuzzyAlgebra(solver, batch) for batch in batches]

    def project(steps: list[Step[Any]]) -> list[Any]:
        hops, alike, made = (
            [algebras[step.tree].hop(step.column) for step in steps],
            defaultdict(list),
            dict[int, Tensor](),
        )
        for i, step in enumerate(steps):
            alike[isinstance(step.source, Beam), solver.kind_of(hops[i])].append(i)
        for (anchors, _), members in alike.items():
            sources, rel_type = [steps[i].source for i in members], [hops[i].rel_type for i in members]
            if anchors:
                source: Any = Beam.of_anchors(torch.cat([beam.entity for beam in sources]))
            else:
                source = torch.cat(sources) if len(sources) > 1 else sources[0]
            values = after_hop(solver, source, hops[members[0]]._replace(rel_type=torch.cat(rel_type)))
            made |= dict(zip(members, values.split(list(map(len, rel_type))), strict=True))
        return [made[i] for i in range(len(steps))]

    roots = walk_in_step([batch.shape for batch in batches], algebras, project)
    return [algebra.dense(root) for algebra, root in zip(algebras, roots, strict=True)]
