"""Query nodes as fuzzy sets."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torch_kgcr.graph import QueryBatch, TripleIndex
from torch_kgcr.graph.domains import Domains
from torch_kgcr.nn.solvers.search.beam import Beam
from torch_kgcr.query.shapes import positive_hops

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

    def project(self, source: Tensor | Beam, hop: Hop) -> Tensor: ...
    def negate(self, values: Tensor) -> Tensor: ...
    def select(self, values: Tensor) -> Beam: ...
    def followed(self, values: Tensor, beam: Beam) -> Tensor: ...
    def observed_truth(self, hop: Hop) -> float: ...
    def link_truth(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor: ...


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
        entity = self.batch.anchors[:, column]
        return Beam(
            torch.arange(len(entity), device=entity.device), entity, torch.ones(len(entity), device=entity.device)
        )

    def everything(self) -> Tensor | Beam:
        return torch.ones(len(self.batch), self.solver.num_nodes, device=self.rel_type.device)

    def project(self, source: Tensor | Beam, column: int) -> Tensor | Beam:
        self.solver.at_anchors = isinstance(source, Beam)
        values, domains = self.solver.project(self.admitted(source, column), self.hop(column)), self.solver.domains
        if domains is None:
            return values
        rel_type = self.rel_type[:, column]
        return values * (
            domains.allow(source.entity, rel_type) if isinstance(source, Beam) else domains.tails(rel_type)
        )

    def admitted(self, source: Tensor | Beam, column: int) -> Tensor | Beam:
        """A variable's values, less the entities whose types rule out the hop in a column."""
        domains = self.solver.domains
        return (
            source if domains is None or isinstance(source, Beam) else source * domains.heads(self.rel_type[:, column])
        )

    def intersect(self, left: Tensor | Beam, right: Tensor | Beam) -> Tensor | Beam:
        return self.t_norm(self.dense(left), self.dense(right))

    def unite(self, left: Tensor | Beam, right: Tensor | Beam) -> Tensor | Beam:
        left, right = self.dense(left), self.dense(right)
        high = torch.maximum(left, right)
        if self.solver.t_norm == "min":
            return high
        # Written so that rounding neither takes the result under a branch nor makes an uncertain one certain.
        return torch.addcmul(high, torch.minimum(left, right), 1 - high).clamp(max=UNDER_ONE).maximum(high)

    def subtract(self, kept: Tensor | Beam, negated: Tensor | Beam) -> Tensor | Beam:
        return self.t_norm(self.dense(kept), self.solver.negate(self.dense(negated)))
